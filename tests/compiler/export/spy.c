/* A driver in front of the simulator. It notes the calls that matter, gives the second device
 * another architecture, and can fail one call or pretend that streams are being captured. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>

char notes[1 << 16], failing[16];
int is_capturing;

static int fails(const char *call, const char *detail) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    strcat(strcat(strcat(notes, call), detail), " ");
    pthread_mutex_unlock(&lock);
    return !strcmp(call, failing);
}

/* The test writes an image's architecture after its end. */
static const char *mark(const char *image) { return image + 16 + *(const uint64_t *)(image + 8); }

#define NEXT(symbol) ((__typeof__(&symbol))dlsym(RTLD_NEXT, #symbol))
#define NOTED(symbol, call, detail, parameters, ...) \
    int symbol parameters { return fails(call, detail) ? 701 : NEXT(symbol)(__VA_ARGS__); }
#define BOTH(hip, cuda, ...) NOTED(hip, __VA_ARGS__) NOTED(cuda, __VA_ARGS__)

BOTH(hipModuleLoadData, cuModuleLoadData, "load", mark(image), (void *m, char *image), m, image)
BOTH(hipModuleUnload, cuModuleUnload, "unload", "", (void *module), module)
BOTH(hipMalloc, cuMemAlloc_v2, "allocate", "", (void *start, size_t bytes), start, bytes)
BOTH(hipFree, cuMemFree_v2, "free", "", (void *start), start)
BOTH(hipStreamSynchronize, cuStreamSynchronize, "wait", "", (void *stream), stream)
BOTH(hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, "upload", "",
     (void *to, void *from, size_t n, void *s), to, from, n, s)
BOTH(hipModuleLaunchKernel, cuLaunchKernel, "launch", "",
     (void *f, int a, int b, int c, int d, int e, int g, int h, void *s, void *p, void *x), f, a, b,
     c, d, e, g, h, s, p, x)

int hipStreamIsCapturing(void *stream, int *status) { return *status = stream && is_capturing, 0; }
int cuStreamIsCapturing(void *stream, int *status) { return *status = stream && is_capturing, 0; }

int hipGetDevicePropertiesR0600(char *properties, int device) {
    int status = NEXT(hipGetDevicePropertiesR0600)(properties, device);
    if (device) memcpy(memmem(properties, 2048, "gfx942", 6), "gfx90a", 6);
    return status;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    int status = NEXT(cuDeviceGetAttribute)(value, attribute, device);
    if (device) *value = attribute == 75 ? 8 : 6;
    return status;
}
