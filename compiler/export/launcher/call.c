/* Checks a call's tensors, lays out its workspace, and hands it to the device. */
#include <inttypes.h>
#include <string.h>

#include "library.h"
#include "regions.h"

_Static_assert(sizeof(intptr_t) == sizeof(int64_t), "opc's libraries are for 64-bit machines");

enum { ALIGNMENT = 256 };
static const int64_t MOST_BYTES = INT64_C(1) << 62; /* A host plan counts on this bound. */

typedef struct {
    opc_call call;
    const void *const *arguments;
    Region *regions;
    intptr_t *shapes;    /* Of each result in turn, as they must be. */
    intptr_t *strides;   /* Where those of the next array go. */
    int64_t temporaries; /* Their bytes. */
} Frame;

static bool is_tensor(int k) { return opc_this.ports[k].kind >= OPC_CONTIGUOUS; }
static bool is_written(int k) { return opc_this.ports[k].use != OPC_READ; }
static const char *name_of(int k) { return opc_this.ports[k].name; }

static void add_sizes(const intptr_t *sizes, int count) {
    opc_add_text("[");
    for (int k = 0; k < count; k++) opc_add_text(k ? ", %" PRIdPTR : "%" PRIdPTR, sizes[k]);
    opc_add_text("]");
}

static void add_complex(const opc_complex *z) { opc_add_text("%g%+gj", z->real, z->imag); }

static void set_dense_strides(intptr_t *strides, const intptr_t *shape, int rank, int64_t element) {
    for (int axis = rank - 1; axis >= 0; axis--) {
        strides[axis] = element;
        element = opc_product(element, opc_most(shape[axis], 1));
    }
}

static int check_kind(const opc_port *port, const opc_tensor *tensor) {
    const char *name = port->name;
    if (!tensor) return opc_fail(OPC_ERROR_NULL, "%s is null", name);
    if (tensor->ndim != port->rank) {
        return opc_fail(OPC_ERROR_RANK, "%s has rank %d, but must be %s, of rank %d", name,
                        tensor->ndim, port->spec, port->rank);
    }
    if (memcmp(&tensor->dtype, &port->dtype, sizeof port->dtype)) {
        opc_dtype given = tensor->dtype, wanted = port->dtype;
        return opc_fail(OPC_ERROR_DTYPE, "%s has dtype {%d, %d, %d}, but must be %s: {%d, %d, %d}",
                        name, given.code, given.bits, given.lanes, port->spec, wanted.code,
                        wanted.bits, wanted.lanes);
    }
    if (tensor->device.device_type != opc_this.device_type) {
        return opc_fail(OPC_ERROR_DEVICE, "%s has device type %d, but must have %d, for %s", name,
                        tensor->device.device_type, opc_this.device_type, opc_this.targets->name);
    }
    if (port->rank && !tensor->shape) {
        return opc_fail(OPC_ERROR_NULL, "the shape of %s is null", name);
    }
    return OPC_OK;
}

/* Turns a tensor into an array, with strides in bytes, and finds the memory that it covers. */
static int describe(Frame *frame, int k) {
    const opc_port *port = &opc_this.ports[k];
    const opc_tensor *tensor = frame->arguments[k];
    int error = check_kind(port, tensor);
    if (error) return error;

    const intptr_t *shape = (const intptr_t *)tensor->shape;
    intptr_t *strides = frame->strides;
    uintptr_t start = (uintptr_t)tensor->data + tensor->byte_offset;
    int64_t element = port->dtype.bits / 8 * port->dtype.lanes;
    int64_t bytes = element, below = 0, above = element;
    bool is_empty = false, is_contiguous = true;
    frame->strides += port->rank;
    for (int axis = port->rank - 1; axis >= 0; axis--) {
        if (shape[axis] < 0) {
            return opc_fail(OPC_ERROR_SIZE, "axis %d of %s has length %" PRIdPTR, axis, port->name,
                            shape[axis]);
        }
        int64_t stride = tensor->strides ? opc_product(tensor->strides[axis], element) : bytes;
        strides[axis] = stride = opc_most(stride, -INT64_MAX);
        is_empty |= shape[axis] == 0;
        if (shape[axis] < 2) continue;
        int64_t *side = stride < 0 ? &below : &above;
        *side = opc_sum(*side, opc_product(shape[axis] - 1, labs(stride)));
        is_contiguous &= stride == bytes;
        bytes = opc_product(bytes, shape[axis]);
    }
    if (bytes >= MOST_BYTES || (!is_empty && opc_sum(below, above) >= MOST_BYTES)) {
        return opc_fail(OPC_ERROR_LIMIT, "%s would reach 2^62 bytes", port->name);
    }
    frame->call.arrays[k] = (opc_array){(char *)start, shape, strides};
    frame->regions[k] = (Region){&frame->call.arrays[k], port->rank,    element,
                                 is_empty ? 0 : bytes,   start - below, start + above,
                                 is_contiguous || is_empty};
    frame->call.is_strided |= port->kind == OPC_STRIDED && !frame->regions[k].is_contiguous;
    return OPC_OK;
}

static int refuse(const Frame *frame, const opc_need *need) {
    opc_fail(need->error, "it needs %s. It was given", need->what);
    for (int k = 0; k < opc_this.inputs; k++) {
        const opc_port *port = &opc_this.ports[k];
        const void *given = frame->arguments[k];
        opc_add_text("%s %s %s", k ? "," : "", port->name, is_tensor(k) ? "of shape " : "= ");
        if (port->kind == OPC_FLOAT) opc_add_text("%g", *(const double *)given);
        else if (port->kind == OPC_INT) opc_add_text("%" PRId64, *(const int64_t *)given);
        else if (port->kind == OPC_COMPLEX) add_complex(given);
        else add_sizes(frame->call.arrays[k].shape, port->rank);
    }
    return need->error;
}

static int plan(Frame *frame) {
    const opc_target *targets;
    int count, error = opc_find_targets(&targets, &count);
    for (int k = 0; !error && k < count; k++) {
        const opc_program *program = targets[k].programs[frame->call.is_strided][0];
        int64_t bytes;
        int status = program->plan(frame->call.arrays, frame->shapes, &bytes);
        if (status) return refuse(frame, &program->needs[status - 1]);
        frame->temporaries = opc_most(frame->temporaries, bytes);
    }
    return error;
}

static int describe_results(const Frame *frame) {
    opc_device device = {opc_this.device_type, 0};
    for (int k = opc_this.inputs - 1; k >= 0; k--) {
        if (is_tensor(k)) device = ((const opc_tensor *)frame->arguments[k])->device;
    }
    const intptr_t *shape = frame->shapes;
    for (int k = opc_this.inputs; k < opc_this.port_count; k++) {
        const opc_port *port = &opc_this.ports[k];
        opc_tensor *tensor = (opc_tensor *)frame->arguments[k];
        if (!tensor) return opc_fail(OPC_ERROR_NULL, "%s is null", port->name);
        if (port->rank && !tensor->shape) {
            return opc_fail(OPC_ERROR_NULL, "the shape of %s is null, and must have room for %d",
                            port->name, port->rank);
        }
        tensor->device = device;
        tensor->ndim = port->rank;
        tensor->dtype = port->dtype;
        for (int axis = 0; axis < port->rank; axis++) tensor->shape[axis] = shape[axis];
        if (tensor->strides) set_dense_strides((intptr_t *)tensor->strides, shape, port->rank, 1);
        shape += port->rank;
    }
    return OPC_OK;
}

static int check_results(const Frame *frame) {
    const intptr_t *wanted = frame->shapes;
    for (int k = opc_this.inputs; k < opc_this.port_count; k++) {
        const opc_port *port = &opc_this.ports[k];
        const intptr_t *shape = frame->call.arrays[k].shape;
        for (int axis = 0; axis < port->rank; axis++) {
            if (shape[axis] == wanted[axis]) continue;
            opc_fail(OPC_ERROR_SIZE, "%s has shape ", port->name);
            add_sizes(shape, port->rank);
            opc_add_text(", but must have ");
            add_sizes(wanted, port->rank);
            return OPC_ERROR_SIZE;
        }
        if (port->kind == OPC_CONTIGUOUS && !frame->regions[k].is_contiguous) {
            return opc_fail(OPC_ERROR_STRIDE, "%s must be contiguous in C order; results take any "
                            "strides only if an argument's spec ends in :strided", port->name);
        }
        wanted += port->rank;
    }
    return OPC_OK;
}

static bool is_alias(const Frame *frame, int written, int other) {
    const Region *a = &frame->regions[written], *b = &frame->regions[other];
    const int *alias = opc_this.ports[written].aliases;
    while (*alias >= 0 && *alias != other) alias++;
    return *alias == other && !frame->call.is_strided && a->is_contiguous && b->is_contiguous &&
           a->low == b->low;
}

static int check_memory(const Frame *frame) {
    const Region *regions = frame->regions;
    for (int k = 0; k < opc_this.port_count; k++) {
        if (!regions[k].bytes) continue;
        if (!((const opc_tensor *)frame->arguments[k])->data) {
            return opc_fail(OPC_ERROR_NULL, "the data of %s is null", name_of(k));
        }
        int alignment = opc_least(regions[k].element & -regions[k].element, 16);
        if (opc_this.ports[k].dtype.code == OPC_DTYPE_COMPLEX) alignment /= 2; /* As in C. */
        if (regions[k].low & (alignment - 1)) {
            return opc_fail(OPC_ERROR_ALIGNMENT, "%s must start at a multiple of %d bytes",
                            name_of(k), alignment);
        }
    }
    for (int k = 0; k < opc_this.port_count; k++) {
        if (!is_written(k)) continue;
        if (overlaps_itself(&regions[k])) {
            return opc_fail(OPC_ERROR_OVERLAP, "%s is written, but its strides may give two "
                            "elements one address", name_of(k));
        }
        for (int other = 0; other < opc_this.port_count; other++) {
            if (other != k && overlap(&regions[k], &regions[other]) && !is_alias(frame, k, other)) {
                return opc_fail(OPC_ERROR_OVERLAP, "%s is written, and overlaps %s in a way that "
                                "%s.h does not allow", name_of(k), name_of(other), opc_this.name);
            }
        }
    }
    return OPC_OK;
}

static int check_device(const Frame *frame) {
    int current, error = opc_find_device(&current);
    for (int k = 0; !error && current >= 0 && k < opc_this.port_count; k++) {
        const opc_tensor *tensor = frame->arguments[k];
        if (is_tensor(k) && tensor->device.device_id != current) {
            return opc_fail(OPC_ERROR_DEVICE, "%s is on device %d, but the current device is %d",
                            name_of(k), tensor->device.device_id, current);
        }
    }
    return error;
}

static bool has_any_data(const Frame *frame) {
    for (int k = 0; k < opc_this.port_count; k++) {
        if (is_tensor(k) && ((const opc_tensor *)frame->arguments[k])->data) return true;
    }
    return false;
}

/* Places any fault word, the staged copies and the temporaries, and gives the bytes of it all. */
static int64_t lay_out(Frame *frame, void *workspace) {
    uintptr_t start = ((uintptr_t)workspace + ALIGNMENT - 1) & -ALIGNMENT;
    int64_t used = opc_this.synchronizes ? ALIGNMENT : 0;
    frame->call.fault = (int *)start;
    for (int k = 0; k < opc_this.inputs; k++) {
        const Region *region = &frame->regions[k];
        if (opc_this.ports[k].use != OPC_STAGED) continue;
        set_dense_strides(frame->strides, region->array->shape, region->rank, region->element);
        frame->call.arrays[opc_this.port_count + k] =
            (opc_array){(char *)(start + used), region->array->shape, frame->strides};
        frame->strides += region->rank;
        used = opc_sum(used, (region->bytes + ALIGNMENT - 1) & -ALIGNMENT);
    }
    frame->call.temporaries = (char *)(start + used);
    used = opc_sum(used, opc_most(frame->temporaries, opc_this.temporaries(frame->call.arrays)));
    return used ? opc_sum(used, ALIGNMENT) : 0;
}

static int check_workspace(const Frame *frame, void *workspace, size_t bytes, int64_t needed) {
    if (needed && (!workspace || bytes < (size_t)needed)) {
        return opc_fail(OPC_ERROR_WORKSPACE, "workspace has %zu bytes, but these sizes need %zu",
                        workspace ? bytes : 0, (size_t)needed);
    }
    uintptr_t start = (uintptr_t)workspace;
    Region used = {.element = needed, .bytes = needed, .low = start, .high = start + needed};
    for (int k = 0; k < opc_this.port_count; k++) {
        if (overlap(&used, &frame->regions[k])) {
            return opc_fail(OPC_ERROR_OVERLAP, "workspace overlaps %s", name_of(k));
        }
    }
    return OPC_OK;
}

int opc_enter(opc_phase phase, const void *const *arguments, void *workspace, size_t *bytes,
              void *stream) {
    opc_array arrays[2 * opc_this.port_count + 1];
    Region regions[opc_this.port_count + 1];
    intptr_t shapes[opc_this.total_rank + 1], strides[2 * opc_this.total_rank + 1];
    Frame frame = {{.arrays = arrays, .stream = stream}, arguments, regions, shapes, strides, 0};
    int error;
    for (int k = 0; k < (phase == OPC_FIND_SHAPES ? opc_this.inputs : opc_this.port_count); k++) {
        if (is_tensor(k)) {
            if ((error = describe(&frame, k))) return error;
        } else {
            arrays[k] = (opc_array){.data = (char *)arguments[k]};
            regions[k].bytes = 0;
        }
    }
    if ((error = plan(&frame))) return error;
    if (phase == OPC_FIND_SHAPES) return describe_results(&frame);
    if ((error = check_results(&frame))) return error;
    if (phase == OPC_RUN || has_any_data(&frame)) {
        if ((error = check_memory(&frame)) || (error = check_device(&frame))) return error;
    }

    int64_t needed = lay_out(&frame, workspace);
    if (needed >= MOST_BYTES) return opc_fail(OPC_ERROR_LIMIT, "workspace would reach 2^62 bytes");
    if (!bytes) return opc_fail(OPC_ERROR_NULL, "bytes is null");
    if (phase == OPC_FIND_WORKSPACE) {
        *bytes = needed;
        return OPC_OK;
    }
    if ((error = check_workspace(&frame, workspace, *bytes, needed))) return error;
    return opc_execute(&frame.call);
}

int opc_take_step(const opc_program *program, const opc_step *step, int device, void *stream) {
    if (!step->count) return OPC_OK;
    const opc_callee *callee = &program->callees[step->entry];
    int status = callee->function(step->data, step->strides, step->shape, step->rank, step->count,
                                  device, stream);
    if (!status) return OPC_OK;
    return opc_fail(OPC_ERROR_LAUNCH, "the kernel %s failed with status %d", callee->name, status);
}

int opc_report_fault(const opc_program *program, int fault) {
    if (fault == OPC_BAD_INDEX) return opc_fail(OPC_ERROR_INDEX, "%s", opc_this.bad_index);
    const opc_need *failure = &program->failures[fault - OPC_RAISED];
    return opc_fail(failure->error, "%s", failure->what);
}

int opc_poll(opc_runtime *runtime) { return __atomic_load_n(&runtime->fault, __ATOMIC_RELAXED); }

int opc_run_program(const opc_program *program, const opc_call *call, opc_runtime *runtime,
                    const char *constants) {
    opc_array arrays[program->operand_count + 1];
    for (int k = 0; k < program->operand_count; k++) {
        int operand = program->operands[k], constant = operand - 2 * opc_this.port_count;
        int panels = constant - opc_this.constant_count;
        if (constant < 0) arrays[k] = call->arrays[operand];
        else if (panels >= 0) arrays[k] = (opc_array){.data = opc_this.packed[panels]};
        else arrays[k] = (opc_array){.data = (char *)constants + opc_this.offsets[constant]};
    }
    return program->run(runtime, arrays, call->temporaries);
}
