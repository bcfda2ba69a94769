/* The structures of DLPack 1, as dmlc.github.io/dlpack lays them out. */
#ifndef OPC_DLPACK_H
#define OPC_DLPACK_H

#include "extension.h"

enum { DL_MAJOR = 1, DL_CPU = 1, DL_READ_ONLY = 1, DL_IS_COPIED = 2 };

typedef struct {
    int32_t type, id;
} DLDevice;

typedef struct {
    uint8_t code, bits;
    uint16_t lanes;
} DLType;

typedef struct {
    char *data;
    DLDevice device;
    int32_t rank;
    DLType dtype;
    int64_t *shape, *strides; /* In elements. No strides means C order. */
    uint64_t byte_offset;
} DLTensor;

typedef struct DLUnversioned {
    DLTensor tensor;
    void *context;
    void (*release)(struct DLUnversioned *self);
} DLUnversioned;

typedef struct DLManaged {
    uint32_t major, minor;
    void *context;
    void (*release)(struct DLManaged *self);
    uint64_t flags;
    DLTensor tensor;
} DLManaged;

/* In a type's `__dlpack_c_exchange_api__`. Each function gives 0, or sets an exception. */
typedef struct {
    uint32_t major, minor;
    void *older, *allocate, *export_managed;
    int (*import_managed)(DLManaged *tensor, PyObject **object);
    int (*describe)(PyObject *object, DLTensor *tensor);
} DLExchange;

/* dlpack.c. The first two give NULL with an exception set. */

/* An array of that type over the tensor's memory, which `owner` keeps alive. */
PyObject *array_over(const DLTensor *tensor, PyTypeObject *type, PyObject *owner, bool is_writable);
/* Keeps `owner` until it is released, on any thread. */
DLManaged *managed_from(PyArrayObject *array, PyObject *owner, DLDevice device);
bool has_dlpack_type(PyArrayObject *array);

#endif
