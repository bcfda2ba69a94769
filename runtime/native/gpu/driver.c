/* A driver's entry points, contexts, modules and launches. */
#include "driver.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OF_BOTH(name, hip, cuda, ...) {#hip, #cuda},
#define OF_HIP(result, name, symbol, ...) {#symbol, NULL},
#define OF_CUDA(result, name, symbol, ...) {NULL, #symbol},
static const char *const symbols[OPC_CALLS][2] = {OPC_ENTRY_POINTS(OF_BOTH, OF_HIP, OF_CUDA)};

static bool is_hip(const opc_driver *driver) { return driver->vendor == OPC_VENDOR_HIP; }

static void *find_symbol(void *library, const char *symbol) {
    void *found = dlsym(library, symbol);
#define TRY_OLDER(newer, older) \
    if (!found && !strcmp(symbol, #newer)) found = dlsym(library, #older);
    OPC_OLDER_SYMBOLS(TRY_OLDER)
    return found;
}

const char *opc_bind_driver(opc_driver *driver, opc_vendor vendor, void *library) {
    driver->vendor = vendor;
    driver->library = library;
    for (int call = 0; call < OPC_CALLS; call++) {
        const char *symbol = symbols[call][vendor];
        if (symbol && !(driver->entry_points[call] = find_symbol(library, symbol))) return symbol;
    }
    return NULL;
}

opc_status opc_status_of(const opc_driver *driver, int call, opc_result result) {
    if (!result) return 0;
    /* Or another library in the process would later take opc's error for its own. */
    if (is_hip(driver)) driver->clear_error();
    return (opc_status)result * OPC_CALLS + call;
}

const char *opc_failed_symbol(const opc_driver *driver, opc_status status) {
    return symbols[status % OPC_CALLS][driver->vendor];
}

const char *opc_failure_text(const opc_driver *driver, opc_status status) {
    const char *text = NULL;
    if (is_hip(driver)) text = driver->hip_error_text(OPC_RESULT_OF(status));
    else driver->cuda_error_text(OPC_RESULT_OF(status), &text);
    return text ? text : "unknown error";
}

/* `gcnArchName` has moved between versions, but no other field after the name reads like it. */
static opc_status find_gfx(const opc_driver *driver, int device, char *name, size_t bytes) {
    opc_properties properties = {{0}};
    opc_status status = OPC_CALL(driver, properties, &properties, device);
    snprintf(name, bytes, "unknown");
    for (size_t at = OPC_NAME_BYTES; at + strlen("gfx") < sizeof properties; at++) {
        const char *text = properties.bytes + at;
        int digits = strncmp(text, "gfx", 3) ? 0 : (int)strspn(text + 3, "0123456789abcdef");
        if (digits < 3) continue;
        snprintf(name, bytes, "gfx%.*s", digits, text + 3);
        break;
    }
    return status;
}

opc_status opc_find_architecture(const opc_driver *driver, int device, char *name, size_t bytes) {
    if (is_hip(driver)) return find_gfx(driver, device, name, bytes);
    int major = 0, minor = 0;
    opc_status status = OPC_CALL(driver, attribute, &major, OPC_CAPABILITY_MAJOR, device);
    if (!status) status = OPC_CALL(driver, attribute, &minor, OPC_CAPABILITY_MINOR, device);
    snprintf(name, bytes, "sm_%d%d", major, minor);
    return status;
}

opc_status opc_context_of(const opc_driver *driver, int device, opc_context *context) {
    if (!is_hip(driver)) return OPC_CALL(driver, primary_context, context, device);
    *context = (opc_context)(intptr_t)device;
    return 0;
}

opc_status opc_get_context(const opc_driver *driver, opc_context *context) {
    if (!is_hip(driver)) return OPC_CALL(driver, get_context, context);
    int device = 0;
    opc_status status = OPC_CALL(driver, current_device, &device);
    *context = (opc_context)(intptr_t)device;
    return status;
}

opc_status opc_set_context(const opc_driver *driver, opc_context context) {
    return is_hip(driver) ? OPC_CALL(driver, set_device, (int)(intptr_t)context)
                          : OPC_CALL(driver, set_context, context);
}

/* The null stream cannot be captured. */
opc_status opc_is_capturing(const opc_driver *driver, opc_stream stream, bool *is_capturing) {
    unsigned state = 0;
    opc_status status = stream ? OPC_CALL(driver, is_capturing, stream, &state) : 0;
    *is_capturing = state;
    return status;
}

opc_status opc_load_code(const opc_driver *driver, opc_code *code, const void *image,
                         const char *const *entries) {
    size_t count = 0;
    while (entries[count]) count++;
    *code = (opc_code){NULL, count ? calloc(count, sizeof *code->functions) : NULL};
    if (!count) return 0;
    if (!code->functions) return opc_status_of(driver, OPC_CALL_load, OPC_OUT_OF_MEMORY);
    opc_module module;
    opc_status status = OPC_CALL(driver, load, &module, image);
    if (!status) code->module = module;
    for (size_t k = 0; !status && k < count; k++) {
        status = OPC_CALL(driver, find, &code->functions[k], module, entries[k]);
    }
    return status;
}

opc_status opc_unload_code(const opc_driver *driver, opc_code *code) {
    opc_status status = code->module ? OPC_CALL(driver, unload, code->module) : 0;
    free(code->functions);
    *code = (opc_code){NULL, NULL};
    return status;
}

opc_status opc_launch(opc_launcher *launcher, int entry, const void *parameter, int64_t blocks,
                      int threads) {
    if (!blocks) return 0;
    launcher->has_launched = true;
    /* A count that does not fit must fail in the driver, and not wrap round to one that does. */
    unsigned grid = (uint64_t)blocks < UINT_MAX ? (unsigned)blocks : UINT_MAX;
    void *parameters[] = {(void *)parameter};
    return OPC_CALL(launcher->driver, launch, launcher->code->functions[entry], grid, 1, 1, threads,
                    1, 1, 0, launcher->stream, parameters, NULL);
}

opc_status opc_fetch(opc_launcher *launcher, int *fault, const int *device_fault, void *to,
                     const void *from, size_t bytes) {
    const opc_driver *driver = launcher->driver;
    opc_stream stream = launcher->stream;
    opc_status status = 0;
    if (launcher->has_launched) {
        status = OPC_CALL(driver, download, fault, (opc_address)device_fault, sizeof(int), stream);
    }
    launcher->has_launched = false;
    if (!status && bytes) status = OPC_CALL(driver, download, to, (opc_address)from, bytes, stream);
    /* Even after a failure, since a copy may be under way. */
    opc_status waited = OPC_CALL(driver, finish_stream, stream);
    return status ? status : waited;
}
