/* Runs a program's library, under qemu, on arrays that are in a file.
 *
 * The file starts with a Header, which `emulated.py` writes. Each array is mapped by itself. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "abi.h"
#include "machine.h"

enum { MOST_ARRAYS = 512, MOST_AXES = 8, PAGE = 1 << 16 };

typedef struct {
    long first_page, bytes, offset, shape[MOST_AXES], strides[MOST_AXES];
} Place;

typedef struct {
    long runs, status, count, sizes[MOST_ARRAYS * MOST_AXES];
    Place places[MOST_ARRAYS];
} Header;

static void launch(opc_runtime *self, opc_kernel *kernel, const void *args, long chunks) {
    (void)self;
    for (long chunk = chunks; chunk-- > 0;) kernel(args, chunk, chunk + 1, chunks);
}

static int poll(opc_runtime *self) { return self->fault; }

/* Between two pages that fault. */
static char *fenced(int file, long start, long bytes) {
    char *at = mmap(0, bytes + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!bytes) return at + PAGE;
    return mmap(at + PAGE, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, start);
}

int main(int argc, char **argv) {
    void *library = argc == 3 ? dlopen(argv[1], RTLD_NOW) : 0;
    if (!library) return 2;
    const int file = open(argv[2], O_RDWR);
    Header *header = (Header *)fenced(file, 0, sizeof(Header));
    static opc_array arrays[MOST_ARRAYS];
    for (long k = 0; k < header->count; k++) {
        const Place *place = &header->places[k];
        char *pages = fenced(file, place->first_page, place->bytes);
        arrays[k] = (opc_array){pages + place->offset, place->shape, place->strides};
    }
    long workspace = 0;
    header->status = ((opc_plan_fn *)dlsym(library, "opc_plan"))(arrays, header->sizes, &workspace);
    if (header->status || !header->runs) return 0;
    opc_runtime runtime = {.launch = launch, .poll = poll, .features = opc_cpu_features()};
    opc_run_fn *run = (opc_run_fn *)dlsym(library, "opc_run");
    return run(&runtime, arrays, aligned_alloc(64, workspace / 64 * 64 + 64)) || runtime.fault;
}
