/* Opens the driver on first use, and finds the calling thread's device and the code for it. */
#include "devices.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#ifdef OPC_HIP
static const opc_vendor vendor = OPC_VENDOR_HIP;
#else
static const opc_vendor vendor = OPC_VENDOR_CUDA;
#endif

opc_driver opc_gpu;

int opc_report(opc_status status, int error, const char *doing) {
    if (!status) return OPC_OK;
    return opc_fail(error, "%s failed: %s (error %u)", doing, opc_failure_text(&opc_gpu, status),
                    OPC_RESULT_OF(status));
}

static int open_driver(void) {
    char problem[512];
    void *library = opc_open_library(vendor, opc_this.drivers, NULL, problem, sizeof problem);
    if (!library) return opc_fail(OPC_ERROR_DRIVER, "no GPU driver was found: %s", problem);
    const char *missing = opc_bind_driver(&opc_gpu, vendor, library);
    if (missing) {
        return opc_fail(OPC_ERROR_DRIVER, "the driver lacks %s; install a newer one", missing);
    }
    return opc_report(OPC_CALL(&opc_gpu, start, 0), OPC_ERROR_DRIVER, "starting the driver");
}

/* As in the CUDA runtime, a thread that has chosen no device uses the first. */
static opc_status current_or_first(opc_context *context) {
    opc_status status = opc_get_context(&opc_gpu, context);
    if (status || *context || vendor == OPC_VENDOR_HIP) return status;
    status = opc_context_of(&opc_gpu, 0, context);
    return status ? status : opc_set_context(&opc_gpu, *context);
}

int opc_find_context(opc_context *context) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static atomic_bool is_open;
    int error = OPC_OK;
    if (!is_open) {
        pthread_mutex_lock(&lock);
        if (!is_open) is_open = !(error = open_driver());
        pthread_mutex_unlock(&lock);
    }
    if (error) return error;
    return opc_report(current_or_first(context), OPC_ERROR_DRIVER, "finding the GPU");
}

int opc_find_device(int *id) {
    opc_context context;
    int error = opc_find_context(&context);
    if (error) return error;
    return opc_report(OPC_CALL(&opc_gpu, current_device, id), OPC_ERROR_DRIVER, "finding the GPU");
}

/* A cubin also runs on the later minor versions of its major one. */
static bool runs_on(unsigned code, const char *architecture) {
    if (vendor == OPC_VENDOR_HIP) return code == strtoul(architecture + strlen("gfx"), NULL, 16);
    unsigned long device = strtoul(architecture + strlen("sm_"), NULL, 10);
    return code / 10 == device / 10 && code <= device;
}

int opc_choose_target(const opc_target **target) {
    char architecture[32];
    int device, error = opc_find_device(&device);
    if (error) return error;
    opc_status status = opc_find_architecture(&opc_gpu, device, architecture, sizeof architecture);
    if (status) return opc_report(status, OPC_ERROR_DRIVER, "asking the GPU");
    for (int k = 0; k < opc_this.target_count; k++) {
        *target = &opc_this.targets[k];
        if (opc_this.is_simulated || runs_on((*target)->gpu_isa, architecture)) return OPC_OK;
    }
    opc_fail(OPC_ERROR_NO_CODE, "device %d is %s, and the library is for", device, architecture);
    for (int k = 0; k < opc_this.target_count; k++) opc_add_text(" %s", opc_this.targets[k].name);
    opc_add_text("; build it with one more --target");
    return OPC_ERROR_NO_CODE;
}
