/* Opens the vendor's driver. What differs between HIP and CUDA is here and in driver.h. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "library.h"

#include "driver.h"

Driver opc_driver;
static void *handle; /* It stays open, as drivers do not survive being closed. */

#ifdef OPC_HIP

#define ISA_FORMAT "gfx%x"

static const char *describe(Status status) {
    const char *text = opc_driver.describe(status);
    opc_driver.forget_error(); /* Or the program would later take it for its own. */
    return text;
}

static void *open_installed(const char *name) {
    const char *rocm = getenv("ROCM_PATH");
    char path[4096];
    snprintf(path, sizeof path, "%s/lib/%s", rocm && *rocm ? rocm : "/opt/rocm", name);
    void *found = dlopen(path, RTLD_NOW);
    return found ? found : dlopen(name, RTLD_NOW);
}

static Status find_context(Context *context) { return opc_driver.get_context(context); }

/* `gcnArchName` has moved between versions, but no other field after the name reads like it. */
static Status find_isa(int device, unsigned *isa) {
    _Alignas(16) char properties[4096] = {0};
    Status (*get)(void *, int) = dlsym(handle, "hipGetDevicePropertiesR0600");
    if (!get) get = dlsym(handle, "hipGetDeviceProperties");
    Status status = get ? get(properties, device) : 0;
    const char *name = memmem(properties + 256, sizeof properties - 256, "gfx", 3);
    if (name) *isa = strtoul(name + strlen("gfx"), NULL, 16);
    return status;
}

static bool runs_on(unsigned code, unsigned device) { return code == device; }

#else

#define ISA_FORMAT "sm_%u"

static const char *describe(Status status) {
    const char *text = NULL;
    opc_driver.describe(status, &text);
    return text;
}

static void *open_installed(const char *name) { return dlopen(name, RTLD_NOW); }

/* As in the CUDA runtime, a thread that has chosen no device uses the first. */
static Status find_context(Context *context) {
    Status status = opc_driver.get_context(context);
    if (status || *context) return status;
    status = opc_driver.primary_context(context, 0);
    return status ? status : opc_driver.set_context(*context);
}

static Status find_isa(int device, unsigned *isa) {
    int major = 0, minor = 0;
    Status status = opc_driver.attribute(&major, CAPABILITY_MAJOR, device);
    if (!status) status = opc_driver.attribute(&minor, CAPABILITY_MINOR, device);
    *isa = 10 * major + minor;
    return status;
}

/* A cubin also runs on the later minor versions of its major one. */
static bool runs_on(unsigned code, unsigned device) {
    return code / 10 == device / 10 && code <= device;
}

#endif

int opc_report(Status status, int error, const char *doing) {
    if (!status) return OPC_OK;
    const char *text = describe(status);
    return opc_fail(error, "%s failed: %s (error %u)", doing, text ? text : "unknown", status);
}

static int open_driver(void) {
    /* One that the process has already comes first: two runtimes cannot share streams. */
    for (const char *const *name = opc_this.drivers; !handle && *name; name++) {
        handle = dlopen(*name, RTLD_NOW | RTLD_NOLOAD);
    }
    for (const char *const *name = opc_this.drivers; !handle && *name; name++) {
        handle = open_installed(*name);
    }
    if (!handle) return opc_fail(OPC_ERROR_DRIVER, "no GPU driver was found: %s", dlerror());
#define RESOLVE(result, name, symbol, ...)                                                         \
    if (!(opc_driver.name = dlsym(handle, #symbol))) {                                             \
        return opc_fail(OPC_ERROR_DRIVER, "the driver lacks " #symbol "; install a newer one");    \
    }
    CALLS(RESOLVE)
    return opc_report(opc_driver.start(0), OPC_ERROR_DRIVER, "starting the driver");
}

int opc_get_context(Context *context) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static atomic_bool is_open;
    int error = OPC_OK;
    if (!is_open) {
        pthread_mutex_lock(&lock);
        if (!is_open) is_open = !(error = open_driver());
        pthread_mutex_unlock(&lock);
    }
    return error ? error : opc_report(find_context(context), OPC_ERROR_DRIVER, "finding the GPU");
}

int opc_find_device(int *id) {
    Context context;
    int error = opc_get_context(&context);
    if (error) return error;
    return opc_report(opc_driver.get_device(id), OPC_ERROR_DRIVER, "finding the GPU");
}

int opc_choose_target(const opc_target **target) {
    unsigned isa = 0;
    int device, error = opc_find_device(&device);
    if (error) return error;
    error = opc_report(find_isa(device, &isa), OPC_ERROR_DRIVER, "asking the GPU");
    if (error) return error;
    for (int k = 0; k < opc_this.target_count; k++) {
        *target = &opc_this.targets[k];
        if (opc_this.is_simulated || runs_on((*target)->gpu_isa, isa)) return OPC_OK;
    }
    opc_fail(OPC_ERROR_NO_CODE, "device %d is " ISA_FORMAT ", and the library is for", device, isa);
    for (int k = 0; k < opc_this.target_count; k++) opc_add_text(" %s", opc_this.targets[k].name);
    opc_add_text("; build it with one more --target");
    return OPC_ERROR_NO_CODE;
}
