// RUN: opc opt %s -p split-softmax --target cuda:sm_90

// CHECK-LABEL: @runs_and_what_is_left_each_have_a_maximum
// CHECK: graph.reduce {{.*}} kind "max" axes [2] : f32[8, 31, 1]
// CHECK: graph.reduce {{.*}} kind "sum" axes [2] : f32[8, 31, 1]
// CHECK: graph.reduce {{.*}} kind "max" axes [2] : f32[8, 1, 1]
// CHECK-NOT: f32[8, 128256]
graph.func @runs_and_what_is_left_each_have_a_maximum(%x: f32[8, 128256]) {
  %0 = graph.reduce %x kind "max" axes [1] : f32[8, 1]
  %1 = graph.subtract %x, %0 : f32[8, 128256]
  %2 = graph.exp %1 : f32[8, 128256]
  %3 = graph.reduce %2 kind "sum" axes [1] : f32[8, 1]
  graph.return %3
}

// CHECK-LABEL: @a_row_that_registers_hold_stays_whole
// CHECK-NOT: graph.slice
graph.func @a_row_that_registers_hold_stays_whole(%x: f32[8, 50257]) {
  %0 = graph.reduce %x kind "max" axes [1] : f32[8, 1]
  %1 = graph.subtract %x, %0 : f32[8, 50257]
  %2 = graph.exp %1 : f32[8, 50257]
  %3 = graph.reduce %2 kind "sum" axes [1] : f32[8, 1]
  graph.return %3
}
