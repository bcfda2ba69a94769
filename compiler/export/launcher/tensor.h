/* What the headers of all libraries that opc exports have in common. */
#ifndef OPC_ABI_VERSION
#define OPC_ABI_VERSION 1

#include <stddef.h>
#include <stdint.h>

enum { OPC_DEVICE_CPU = 1, OPC_DEVICE_CUDA = 2, OPC_DEVICE_HIP = 10 };

enum {
    OPC_DTYPE_INT = 0,
    OPC_DTYPE_UINT = 1,
    OPC_DTYPE_FLOAT = 2,
    OPC_DTYPE_CUSTOM = 3, /* Its lanes are its bytes, of 8 bits each. */
    OPC_DTYPE_BFLOAT = 4,
    OPC_DTYPE_BOOL = 6
};

typedef struct opc_device {
    int32_t device_type; /* One of OPC_DEVICE_. */
    int32_t device_id;   /* Ignored for the CPU. */
} opc_device;

typedef struct opc_dtype {
    uint8_t code;   /* One of OPC_DTYPE_. */
    uint8_t bits;   /* 8 for a bool, whose byte is 0 or 1. */
    uint16_t lanes; /* 1, unless it is custom. */
} opc_dtype;

/* It has the layout and the codes of DLPack's DLTensor, so a pointer to one may be cast. */
typedef struct opc_tensor {
    void *data; /* May be null if there are no elements. */
    opc_device device;
    int32_t ndim;
    opc_dtype dtype;
    int64_t *shape;
    int64_t *strides;     /* In elements. Null means contiguous in C order. */
    uint64_t byte_offset; /* From `data` to the first element, which is aligned to its size. */
} opc_tensor;

/* What the functions return. These numbers never change. */
enum {
    OPC_OK = 0,
    OPC_ERROR_NULL = 1,         /* A tensor, its shape or its data is null. */
    OPC_ERROR_RANK = 2,         /* A tensor has the wrong number of axes. */
    OPC_ERROR_DTYPE = 3,        /* A tensor has the wrong dtype. */
    OPC_ERROR_DEVICE = 4,       /* A tensor is on the wrong device. */
    OPC_ERROR_SIZE = 5,         /* A size is negative, or does not fit the others. */
    OPC_ERROR_STRIDE = 6,       /* A tensor has strides that it may not have. */
    OPC_ERROR_WORKSPACE = 7,    /* The workspace is null or too small. */
    OPC_ERROR_INDEX = 8,        /* An index is out of range. */
    OPC_ERROR_OVERLAP = 9,      /* Memory that is written is also used for something else. */
    OPC_ERROR_ALIGNMENT = 10,   /* A tensor's elements are not aligned to their size. */
    OPC_ERROR_VALUE = 11,       /* A number has a value that the graph was not traced for. */
    OPC_ERROR_LIMIT = 12,       /* Sizes or strides are too large for 64-bit arithmetic. */
    OPC_ERROR_NO_CODE = 13,     /* The library holds no code for this processor or GPU. */
    OPC_ERROR_DRIVER = 14,      /* The GPU's driver is missing, or it reported a failure. */
    OPC_ERROR_LAUNCH = 15,      /* A kernel could not be launched, or it failed. */
    OPC_ERROR_ENVIRONMENT = 16  /* OPC_NUM_THREADS is not a positive whole number. */
};

#elif OPC_ABI_VERSION != 1
#error "another opc library's header has a different ABI version; include them in separate files"
#endif

/* These stand apart, since the block above may have come from a header that lacks them. */
#define OPC_ERROR_MEMORY 17 /* There is no memory to pack the weights into. */
#define OPC_ERROR_RAISED 18 /* The graph raised an exception, other than an IndexError. */
#ifndef OPC_DTYPE_COMPLEX
#define OPC_DTYPE_COMPLEX 5 /* Its bits count both parts, and it is aligned as one of them is. */
typedef struct opc_complex {
    double real, imag;
} opc_complex;
#endif
