/* What a user's body has in place of C's headers. `bodies.py` copies the lines that it names. */
#define int8_t i8
#define int16_t i16
#define int32_t i32
#define int64_t i64
#define uint8_t u8
#define uint16_t u16
#define uint32_t u32
#define uint64_t u64
#define INT8_MIN (-128)
#define INT8_MAX 127
#define INT16_MIN (-32768)
#define INT16_MAX 32767
#define INT32_MIN (-2147483647 - 1)
#define INT32_MAX 2147483647
#define INT64_MIN (-__INT64_MAX__ - 1)
#define INT64_MAX __INT64_MAX__
#define UINT8_MAX 255
#define UINT16_MAX 65535
#define UINT32_MAX 4294967295u
#define UINT64_MAX (~(u64)0)
#define true 1
#define false 0
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define M_PI 3.14159265358979323846
#define sqrtf(x) __builtin_sqrtf(x)
#define sqrt(x) __builtin_sqrt(x)
