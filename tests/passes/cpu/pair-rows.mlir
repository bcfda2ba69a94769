// RUN: opc opt %s -p fuse,fold-views,schedule,pair-rows --target cpu:x86-64-v3

// CHECK-LABEL: @two_short_rows_take_each_sweep_in_turn
// CHECK: kernel.parallel over [i0 < 50] {
// CHECK-NEXT: kernel.reduce
// CHECK: kernel.reduce
// CHECK: kernel.for
// CHECK: kernel.for
graph.func @two_short_rows_take_each_sweep_in_turn(%x: f32[100, 128]) {
  %0 = graph.reduce %x kind "sum" axes [1] : f32[100, 1]
  %1 = graph.divide %x, %0 : f32[100, 128]
  graph.return %1
}

// CHECK-LABEL: @an_odd_row_goes_alone
// CHECK: kernel.parallel over [i0 < 51] {
// CHECK-NEXT: kernel.if that [101 >= 2*i0 + 2]
// CHECK: kernel.if
graph.func @an_odd_row_goes_alone(%x: f32[101, 128]) {
  %0 = graph.reduce %x kind "sum" axes [1] : f32[101, 1]
  %1 = graph.divide %x, %0 : f32[101, 128]
  graph.return %1
}

// CHECK-LABEL: @long_rows_are_left_alone
// CHECK: kernel.parallel over [i0 < 100] {
graph.func @long_rows_are_left_alone(%x: f32[100, 1024]) {
  %0 = graph.reduce %x kind "sum" axes [1] : f32[100, 1]
  %1 = graph.divide %x, %0 : f32[100, 1024]
  graph.return %1
}
