// RUN: opc opt %s -p divide-as-floats

// CHECK-LABEL: @each_element_has_its_own_divisor
// CHECK: graph.divide {{.*}} : f32[1000]
// CHECK: graph.floor
graph.func @each_element_has_its_own_divisor(%x: i16[1000], %k: i16[1000]) {
  %0 = graph.floor_divide %x, %k : i16[1000]
  graph.return %0
}

// CHECK-LABEL: @a_long_row_shares_one
// CHECK-NEXT: graph.remainder
graph.func @a_long_row_shares_one(%x: i32[10, 1000], %k: i32[10, 1]) {
  %0 = graph.remainder %x, %k : i32[10, 1000]
  graph.return %0
}
