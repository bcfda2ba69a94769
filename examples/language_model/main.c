/* Continues a prompt with the library that opc makes of `GPT2.generate`. It needs no Python. */
#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "gpt2.h"

#if __has_include("vocabulary.h")
#include "vocabulary.h"
#define HAS_VOCABULARY
#endif

static const char usage[] = "usage: gpt2 [-n COUNT] [-k TOP_K] [-t TEMPERATURE] [-s SEED] TOKEN...";

static void fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(EXIT_FAILURE);
}

static void require(int status) {
    if (status != OPC_OK) fail(gpt2_last_error());
}

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes ? bytes : 1);
    if (!memory) fail("out of memory");
    return memory;
}

static int64_t integer(const char *text) {
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || errno) fail(usage);
    return value;
}

static double real(const char *text) {
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end) fail(usage);
    return value;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static opc_tensor vector(int64_t *data, int64_t *length) {
    return (opc_tensor){data, {OPC_DEVICE_CPU, 0}, 1, {OPC_DTYPE_INT, 64, 1}, length, NULL, 0};
}

int main(int argc, char **argv) {
    int64_t count = 40, top_k = 40, seed = 0;
    double temperature = 1;
    for (int option; (option = getopt(argc, argv, "n:k:t:s:")) != -1;) {
        if (option == 'n') count = integer(optarg);
        else if (option == 'k') top_k = integer(optarg);
        else if (option == 't') temperature = real(optarg);
        else if (option == 's') seed = integer(optarg);
        else fail(usage);
    }
    int64_t given = argc - optind, *ids = allocate(given * sizeof *ids);
    for (int64_t k = 0; k < given; k++) ids[k] = integer(argv[optind + k]);

    /* The result has room for `count` tokens, and one more result says how many were made. */
    int64_t room, made, one;
    opc_tensor prompt = vector(ids, &given), out = vector(NULL, &room), shape = vector(&made, &one);
    require(gpt2_output_shapes(&prompt, count, top_k, temperature, seed, &out, &shape));
    int64_t *tokens = out.data = allocate(room * sizeof *tokens);

    /* The workspace holds the keys and values, and every other temporary. */
    size_t bytes;
    require(gpt2_workspace_size(&prompt, count, top_k, temperature, seed, &out, &shape, &bytes));
    void *workspace = allocate(bytes);

    require(gpt2_load());
    double start = now();
    require(gpt2(&prompt, count, top_k, temperature, seed, &out, &shape, workspace, bytes, NULL));
    fprintf(stderr, "%" PRId64 " tokens in %.4f s\n", made, now() - start);

    for (int64_t k = 0; k < made; k++) printf("%s%" PRId64, k ? " " : "", tokens[k]);
    putchar('\n');
#ifdef HAS_VOCABULARY
    for (int64_t k = 0; k < given; k++) fputs(vocabulary[ids[k]], stdout);
    for (int64_t k = 0; k < made; k++) fputs(vocabulary[tokens[k]], stdout);
    putchar('\n');
#endif
    free(workspace), free(tokens), free(ids);
    return gpt2_unload();
}
