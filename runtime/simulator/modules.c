/* Modules, and launches of their kernels. An image is "opcsim", the warp's width in two digits, a
 * 64-bit length, and then a shared library of that length. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

enum { MOST_PARAMETER_BYTES = 4096 };

int load(Device *device, Module **module, const char *image) {
    static unsigned count; /* The loader knows a library by its name, so no name may come twice. */
    if (strncmp(image, warp_of(device) == 64 ? "opcsim64" : "opcsim32", 8) != 0) {
        return fail(INVALID_IMAGE, "device kernel image is invalid");
    }
    uint64_t bytes;
    memcpy(&bytes, image + 8, sizeof bytes);
    char path[4096];
    const char *folder = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/opc-%u-XXXXXX", folder && *folder ? folder : "/tmp", count++);
    int file = mkstemp(path);
    if (file < 0) return fail(INVALID_IMAGE, "cannot create %.200s", path);
    bool is_written = write(file, image + 16, bytes) == (ssize_t)bytes;
    close(file);
    void *library = is_written ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    unlink(path);
    if (!library) return fail(INVALID_IMAGE, "%s", is_written ? dlerror() : "the disk is full");
    TRY(new_handle(device, module, sizeof **module));
    (*module)->library = library;
    counts.loads++;
    return 0;
}

int unload(Device *device, Module *module) {
    TRY(check_no_capture());
    TRY(check_handle(device, module));
    dlclose(module->library);
    module->device = NULL;
    counts.unloads++;
    return 0;
}

int find_function(Device *device, Function **function, Module *module, const char *name) {
    TRY(check_handle(device, module));
    char symbol[strlen(name) + sizeof "_simulated"];
    snprintf(symbol, sizeof symbol, "%s_simulated", name);
    const opc_sim_kernel *kernel = dlsym(module->library, symbol);
    if (!kernel) return fail(NOT_FOUND, "named symbol not found");
    TRY(new_handle(device, function, sizeof **function));
    **function = (Function){module, kernel};
    return 0;
}

int launch(Device *device, Function *function, unsigned blocks, unsigned grid_y,
           unsigned grid_z, unsigned threads, unsigned block_y, unsigned block_z,
           unsigned shared, Stream *stream, void **parameters, void **extra) {
    TRY(check_handle(device, function ? function->module : NULL));
    const opc_sim_kernel *kernel = function->kernel;
    uint64_t most_blocks = warp_of(device) == 64 && threads > 1 ? UINT32_MAX / threads : INT32_MAX;
    if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || shared || extra ||
        !parameters) {
        return fail(INVALID_VALUE, "only one axis, static shared memory and kernelParams work");
    }
    if (!threads || threads > MOST_THREADS || threads > kernel->most_threads) {
        return fail(INVALID_VALUE, "invalid configuration: a block of %u threads", threads);
    }
    if (!blocks || blocks > most_blocks) {
        return fail(INVALID_VALUE, "invalid configuration: a grid of %u blocks", blocks);
    }
    if (kernel->bytes > MOST_PARAMETER_BYTES) {
        return fail(INVALID_VALUE, "invalid configuration: %zu bytes of parameters", kernel->bytes);
    }
    Work work = {.kind = LAUNCH, .function = *function, .blocks = blocks, .threads = threads};
    TRY(enqueue(device, stream, work, parameters[0], kernel->bytes));
    counts.launches++;
    return 0;
}
