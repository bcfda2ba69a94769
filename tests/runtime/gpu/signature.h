/* C++ that compares a function's declaration with how ctypes would call it. */
#include <cstddef>
#include <type_traits>

struct Address {};
struct Float {};
template <int bytes> struct Integer {};
template <class> struct To {};

/* CUDA's device pointers are integers. */
template <class T> constexpr bool is(Address) {
    return std::is_pointer_v<T> || std::is_same_v<T, unsigned long long>;
}
template <class T> constexpr bool is(Float) { return std::is_same_v<T, float>; }
template <class T, int bytes> constexpr bool is(Integer<bytes>) {
    return (std::is_integral_v<T> || std::is_enum_v<T>) && sizeof(T) == bytes;
}
template <class T, class Pointee> constexpr bool is(To<Pointee>) {
    return std::is_pointer_v<T> && is<std::remove_pointer_t<T>>(Pointee{});
}

template <class Result, class... Wanted, class R, class... Declared>
constexpr bool takes(R (*)(Declared...)) {
    return is<R>(Result{}) && (is<Declared>(Wanted{}) && ...);
}
