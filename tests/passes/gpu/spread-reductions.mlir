// RUN: opc opt %s -p spread-reductions

// CHECK-LABEL: @adjacent_axes_merge_and_few_results_take_two_kernels
// CHECK: axes [3] partial : f32[64, 256, 1, 1]
// CHECK-NEXT: axes [0] : f32[1, 256, 1, 1]
graph.func @adjacent_axes_merge_and_few_results_take_two_kernels(%x: f32[64, 256, 56, 56]) {
  %0 = graph.reduce %x kind "sum" axes [0, 2, 3] : f32[1, 256, 1, 1]
  graph.return %0
}

// CHECK-LABEL: @few_columns_are_cut_again
// CHECK: every 32 : f32[65536, 16]
// CHECK-NEXT: every 256 partial : f32[256, 16]
// CHECK-NEXT: axes [0] : f32[1, 16]
graph.func @few_columns_are_cut_again(%x: f32[2097152, 16]) {
  %0 = graph.reduce %x kind "sum" axes [0] : f32[1, 16]
  graph.return %0
}

// CHECK-LABEL: @few_rows_are_not_accumulated
// CHECK-NOT: every
graph.func @few_rows_are_not_accumulated(%x: f32[64, 256, 3136]) {
  %0 = graph.reduce %x kind "sum" axes [0] : f32[1, 256, 3136]
  graph.return %0
}
