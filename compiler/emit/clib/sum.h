#if FLOAT
/* Kahan's summation: what an addition rounds away is carried into the next. */
OPC_INLINE void opc_add_exactly_V(V *total, V *error, V x) {
    const V addend = x + *error, sum = *total + addend;
    *error = (V)((M)(addend - (sum - *total)) & opc_isfinite_V(sum));
    *total = sum;
}
#endif
