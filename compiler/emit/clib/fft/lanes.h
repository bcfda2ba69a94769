/* A discrete Fourier transform in each lane of a vector, so that no butterfly needs a shuffle.
 *
 * It decimates in frequency, in place. That leaves the result in digit-reversed order, which costs
 * nothing to undo on the way out. So does the inverse: it is the same result, read backwards. */

/* A complex number in each lane. */
typedef struct { V real, imag; } opc_pair_V;

OPC_INLINE opc_pair_V opc_pair_add_V(opc_pair_V a, opc_pair_V b) {
    return (opc_pair_V){a.real + b.real, a.imag + b.imag};
}

OPC_INLINE opc_pair_V opc_pair_subtract_V(opc_pair_V a, opc_pair_V b) {
    return (opc_pair_V){a.real - b.real, a.imag - b.imag};
}

OPC_INLINE opc_pair_V opc_pair_multiply_V(opc_pair_V a, opc_pair_V b) {
    return (opc_pair_V){opc_fma_V(a.real, b.real, -(a.imag * b.imag)),
                        opc_fma_V(a.real, b.imag, a.imag * b.real)};
}

/* sum + x * factor. */
OPC_INLINE opc_pair_V opc_pair_add_multiple_V(opc_pair_V sum, opc_pair_V x, T factor) {
    return (opc_pair_V){opc_add_multiple_V(sum.real, x.real, factor),
                        opc_add_multiple_V(sum.imag, x.imag, factor)};
}

/* Scales each part by a factor of its own. */
OPC_INLINE opc_pair_V opc_pair_scale_V(opc_pair_V x, T real, T imag) {
    return (opc_pair_V){x.real * real, x.imag * imag};
}

/* x * -i. */
OPC_INLINE opc_pair_V opc_pair_rotate_V(opc_pair_V x) { return (opc_pair_V){x.imag, -x.real}; }

OPC_INLINE opc_pair_V opc_pair_splat_V(const T *parts) {
    return (opc_pair_V){opc_splat_V(parts[0]), opc_splat_V(parts[1])};
}

/* From `count` complex numbers that lie end to end. */
OPC_INLINE opc_pair_V opc_pair_load_V(const char *from, i64 count) {
    V low, high = {0};
    if (__builtin_expect(count >= N, 1)) {
        low = opc_load_V(from), high = opc_load_V(from + BYTES);
    } else {
        low = opc_load_first_V(from, opc_min(2 * count, N));
        if (2 * count > N) high = opc_load_first_V(from + BYTES, 2 * count - N);
    }
    const M even = opc_lanes_M() * 2;
    return (opc_pair_V){opc_shuffle_V(low, high, even), opc_shuffle_V(low, high, even + 1)};
}

OPC_INLINE void opc_pair_store_V(char *to, opc_pair_V x, i64 count) {
    const M order = opc_lanes_M() / 2 + opc_lanes_M() % 2 * N;
    const V low = opc_shuffle_V(x.real, x.imag, order);
    const V high = opc_shuffle_V(x.real, x.imag, order + N / 2);
    if (__builtin_expect(count >= N, 1)) {
        opc_store_V(to, low), opc_store_V(to + BYTES, high);
    } else {
        opc_store_first_V(to, low, opc_min(2 * count, N));
        if (2 * count > N) opc_store_first_V(to + BYTES, high, 2 * count - N);
    }
}

/* exp(-2 pi i e / n), where e is first + lane * (step + lane * growth). The nearest quarter turn is
 * taken off exactly, and the rest is a Taylor series in float64, so the error is below one ULP. */
static __attribute__((noinline)) void opc_fft_roots_V(char *to, i64 first, i64 step, i64 growth,
                                                      i64 n) {
    const f64xN lanes = {$LANES};
    const f64xN quarters = 4 * ((f64)first + lanes * ((f64)step + lanes * (f64)growth));
    const f64xN whole = quarters * (1.0 / n) + 0x1.8p52 - 0x1.8p52;
    const f64xN angle = (quarters - whole * (f64)n) / (f64)n * (OPC_PI / 2), square = angle * angle;
    f64xN sine = {0}, cosine = {0};
#pragma GCC unroll 8
    for (int k = BITS == 32 ? 10 : 16; k > 0; k -= 2) {
        sine = square * (-1.0 / (k * (k + 1))) * (1 + sine);
        cosine = square * (-1.0 / (k * (k - 1))) * (1 + cosine);
    }
    opc_pair_V x = {__builtin_convertvector(1 + cosine, V),
                    __builtin_convertvector(-(angle + angle * sine), V)};
    const M quadrant = __builtin_convertvector((i64xN)(whole + 0x1.8p52), M);
    const M is_odd = -(quadrant & 1), sign = (M)((U)(quadrant & 2) << (BITS - 2));
    x = (opc_pair_V){(V)((M)opc_select_V(is_odd, x.imag, x.real) ^ sign),
                     (V)((M)opc_select_V(is_odd, -x.real, x.imag) ^ sign)};
    opc_pair_store_V(to, x, N);
}

/* The first `count` powers of exp(-2 pi i step / n), and those that fill their last vector. */
OPC_INLINE void opc_fft_powers_V(char *to, i64 count, i64 step, i64 n) {
    for (i64 k = 0; k < count; k += N, to += 2 * BYTES) opc_fft_roots_V(to, k * step, step, 0, n);
}

/* The largest prime that has a butterfly. `dialects/fourier.py` has this number too. */
#define OPC_FFT_PRIME 61

/* The plan for one length. Its tables are that many bytes after it, and its radices end with 0. */
typedef struct { i64 n, roots, places; u8 radices[40]; } opc_fft_stages;

/* Gives what is left of `n`, which is 1 unless it has too large a prime factor. The last pass has
 * no twiddle factors, so the larger radices come later. */
static i64 opc_fft_factor(u8 *radices, i64 n) {
    int twos = __builtin_ctzll(n);
    n >>= twos;
    if (twos == 1) *radices++ = 2, twos = 0;
    for (; twos % 3; twos -= 2) *radices++ = 4;
    for (; n % 3 == 0; n /= 3) *radices++ = 3;
    for (; n % 5 == 0; n /= 5) *radices++ = 5;
    for (; twos; twos -= 3) *radices++ = 8;
    for (int prime = 7; prime <= OPC_FFT_PRIME && n > 1; prime += 2) {
        for (; n % prime == 0; n /= prime) *radices++ = prime;
    }
    *radices = 0;
    return n;
}

/* Puts the tables at `room`, and gives their end. `places` says where each element of the result
 * is left, and ends with the first again, so that it can be read backwards. */
static __attribute__((noinline)) char *opc_fft_plan_stages_V(opc_fft_stages *stages, i64 n,
                                                             char *room) {
    stages->n = n, stages->roots = room - (char *)stages;
    opc_fft_factor(stages->radices, n);
    opc_fft_powers_V(room, n, 1, n);
    i64 *places = (i64 *)(room + (n + N - 1) / N * 2 * BYTES), done = 1;
    stages->places = (char *)places - (char *)stages;
    places[0] = places[n] = 0;
    for (const u8 *radix = stages->radices; *radix; done *= *radix++) {
        const i64 span = n / (done * *radix);
        for (i64 k = done; k < done * *radix; k++) places[k] = places[k - done] + span;
    }
    return (char *)(places + (n / 8 + 1) * 8);
}

/* Where element k of the result is: at `[k * sign]`. The sign is -1 for the inverse. */
OPC_INLINE const i64 *opc_fft_places(const opc_fft_stages *stages, i64 sign) {
    return (const i64 *)((const char *)stages + stages->places) + (sign < 0 ? stages->n : 0);
}

OPC_INLINE void opc_butterfly_2_V(opc_pair_V *a, opc_pair_V *b) {
    const opc_pair_V sum = opc_pair_add_V(*a, *b);
    *b = opc_pair_subtract_V(*a, *b), *a = sum;
}

/* Of every `step`th element. */
OPC_INLINE void opc_butterfly_4_V(opc_pair_V *x, int step) {
    opc_pair_V a = x[0], b = x[step], c = x[2 * step], d = x[3 * step];
    opc_butterfly_2_V(&a, &c), opc_butterfly_2_V(&b, &d);
    d = opc_pair_rotate_V(d);
    opc_butterfly_2_V(&a, &b), opc_butterfly_2_V(&c, &d);
    x[0] = a, x[step] = c, x[2 * step] = b, x[3 * step] = d;
}

OPC_INLINE void opc_butterfly_8_V(opc_pair_V *x) {
    const T root_half = 0.70710678118654752440;
    opc_butterfly_4_V(x, 2), opc_butterfly_4_V(x + 1, 2);
    const opc_pair_V even[] = {x[0], x[2], x[4], x[6]};
    const opc_pair_V odd[] = {x[1], opc_pair_add_V(opc_pair_rotate_V(x[3]), x[3]),
                              opc_pair_rotate_V(x[5]),
                              opc_pair_subtract_V(opc_pair_rotate_V(x[7]), x[7])};
#pragma GCC unroll 4
    for (int k = 0; k < 4; k++) {
        if (k % 2) {
            x[k] = opc_pair_add_multiple_V(even[k], odd[k], root_half);
            x[k + 4] = opc_pair_add_multiple_V(even[k], odd[k], -root_half);
        } else {
            x[k] = even[k], x[k + 4] = odd[k];
            opc_butterfly_2_V(x + k, x + k + 4);
        }
    }
}

/* Elements k and radix - k share their products. Every `step`th of `roots` is one of the radix. */
OPC_INLINE void opc_butterfly_odd_V(opc_pair_V *y, opc_pair_V *x, int radix, const T *roots,
                                    i64 step) {
    y[0] = x[0];
#pragma GCC unroll 2
    for (int j = 1; j <= radix / 2; j++) {
        opc_butterfly_2_V(x + j, x + radix - j);
        y[0] = opc_pair_add_V(y[0], x[j]);
    }
#pragma GCC unroll 2
    for (int k = 1; k <= radix / 2; k++) {
        const T *root = roots + 2 * k * step;
        opc_pair_V even = opc_pair_add_multiple_V(x[0], x[1], root[0]);
        opc_pair_V odd = opc_pair_scale_V(x[radix - 1], root[1], root[1]);
        for (int j = 2, power = k; j <= radix / 2; j++) {
            power += power + k < radix ? k : k - radix;
            root = roots + 2 * power * step;
            even = opc_pair_add_multiple_V(even, x[j], root[0]);
            odd = opc_pair_add_multiple_V(odd, x[radix - j], root[1]);
        }
        y[radix - k] = even, y[k] = opc_pair_rotate_V(odd);
        opc_butterfly_2_V(y + radix - k, y + k);
    }
}

/* The roots of radix 3, and then of 5. */
OPC_TABLE T opc_fft_small_roots_V[] = {
    1, 0,
    -0.5, -0.86602540378443864676,
    -0.5, 0.86602540378443864676,
    1, 0,
    0.30901699437494742410, -0.95105651629515357212,
    -0.80901699437494742410, -0.58778525229247312917,
    -0.80901699437494742410, 0.58778525229247312917,
    0.30901699437494742410, 0.95105651629515357212,
};

/* Splits each transform in `v[:count]` into `radix` of length `span`. Every `step`th of `roots` is
 * a twiddle factor. The radix is a constant, so that a butterfly stays in registers. */
OPC_INLINE void opc_fft_pass_V(int radix, opc_pair_V *v, i64 count, i64 span, const T *roots,
                               i64 step) {
    for (const opc_pair_V *end = v + count; v < end; v += (radix - 1) * span) {
        for (i64 j = 0; j < span; j++, v++) {
            opc_pair_V x[8], y[8], *result = radix % 2 ? y : x;
#pragma GCC unroll 8
            for (int k = 0; k < radix; k++) x[k] = v[k * span];
            if (radix == 2) opc_butterfly_2_V(x, x + 1);
            else if (radix == 4) opc_butterfly_4_V(x, 1);
            else if (radix == 8) opc_butterfly_8_V(x);
            else opc_butterfly_odd_V(y, x, radix, opc_fft_small_roots_V + 3 * (radix - 3), 1);
            if (j) {
#pragma GCC unroll 7
                for (int k = 1; k < radix; k++) {
                    const opc_pair_V twiddle = opc_pair_splat_V(roots + 2 * k * j * step);
                    result[k] = opc_pair_multiply_V(result[k], twiddle);
                }
            }
#pragma GCC unroll 8
            for (int k = 0; k < radix; k++) v[k * span] = result[k];
        }
    }
}

/* The same for any odd radix. */
static __attribute__((noinline)) void opc_fft_odd_pass_V(int radix, opc_pair_V *v, i64 count,
                                                         i64 span, const T *roots, i64 step) {
    opc_pair_V x[OPC_FFT_PRIME], y[OPC_FFT_PRIME];
    for (const opc_pair_V *end = v + count; v < end; v += (radix - 1) * span) {
        for (i64 j = 0; j < span; j++, v++) {
            x[0] = v[0], x[1] = v[span];
            for (int k = 2; k < radix; k++) x[k] = v[k * span];
            opc_butterfly_odd_V(y, x, radix, roots, span * step);
            for (int k = 0; k < radix; k++) {
                const opc_pair_V twiddle = opc_pair_splat_V(roots + 2 * k * j * step);
                v[k * span] = j && k ? opc_pair_multiply_V(y[k], twiddle) : y[k];
            }
        }
    }
}

/* One transform of length `count`. It goes depth first, until the parts fit in the first cache. */
static __attribute__((noinline)) void opc_fft_passes_V(opc_pair_V *v, i64 count, const u8 *radices,
                                                       const T *roots, i64 step) {
    for (i64 span = count, radix; (radix = *radices++); step *= radix) {
        span /= radix;
        if (radix == 8) opc_fft_pass_V(8, v, count, span, roots, step);
        else if (radix == 4) opc_fft_pass_V(4, v, count, span, roots, step);
        else if (radix == 2) opc_fft_pass_V(2, v, count, span, roots, step);
        else if (radix == 3) opc_fft_pass_V(3, v, count, span, roots, step);
        else if (radix == 5) opc_fft_pass_V(5, v, count, span, roots, step);
        else opc_fft_odd_pass_V(radix, v, count, span, roots, step);
        if (count * 2 * BYTES <= 32768) continue;
        for (i64 k = 0; k < count; k += span) {
            opc_fft_passes_V(v + k, span, radices, roots, step * radix);
        }
        return;
    }
}

OPC_INLINE void opc_fft_lanes_V(opc_pair_V *v, const opc_fft_stages *stages) {
    const T *roots = (const T *)((const char *)stages + stages->roots);
    opc_fft_passes_V(v, stages->n, stages->radices, roots, 1);
}
