// RUN: opc opt %s -p find-extremes

// CHECK-LABEL: @a_long_row_in_memory_is_read_twice
// CHECK: graph.reduce %x kind "min"
// CHECK: graph.equal
// CHECK: graph.isnan
// CHECK: kind "argmax"
graph.func @a_long_row_in_memory_is_read_twice(%x: f32[10, 1000]) {
  %0 = graph.reduce %x kind "argmin" axes [1] : i64[10, 1]
  graph.return %0
}

// CHECK-LABEL: @a_computed_row_is_computed_once
// CHECK-NOT: graph.equal
graph.func @a_computed_row_is_computed_once(%x: f32[10, 1000]) {
  %0 = graph.exp %x : f32[10, 1000]
  %1 = graph.reduce %0 kind "argmax" axes [1] : i64[10, 1]
  graph.return %1
}
