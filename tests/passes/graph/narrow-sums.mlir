// RUN: opc opt %s -p narrow-sums

// CHECK-LABEL: @bytes_fit_16_bits_up_to_257_of_them
// CHECK: graph.reduce {{.*}} : u16[4, 1]
// CHECK: graph.reduce {{.*}} : i32[4, 1]
graph.func @bytes_fit_16_bits_up_to_257_of_them(%x: u8[4, 257], %y: u8[4, 258]) {
  %0 = graph.cast %x : u64[4, 257]
  %1 = graph.reduce %0 kind "sum" axes [1] : u64[4, 1]
  %2 = graph.cast %y : u64[4, 258]
  %3 = graph.reduce %2 kind "sum" axes [1] : u64[4, 1]
  graph.return %1, %3
}

// CHECK-LABEL: @a_count_is_as_wide_as_what_was_compared
// CHECK: graph.reduce {{.*}} every 8192 : i32[
graph.func @a_count_is_as_wide_as_what_was_compared(%x: f32[n]) {
  %0 = graph.isnan %x : bool[n]
  %1 = graph.cast %0 : i64[n]
  %2 = graph.reduce %1 kind "sum" axes [0] every 8192 : i64[(n + 8191) floordiv 8192]
  graph.return %2
}

// CHECK-LABEL: @a_row_of_any_length_may_need_every_bit
// CHECK: graph.reduce {{.*}} : i64[1]
graph.func @a_row_of_any_length_may_need_every_bit(%x: bool[n]) {
  %0 = graph.cast %x : i64[n]
  %1 = graph.reduce %0 kind "sum" axes [0] : i64[1]
  graph.return %1
}
