// RUN: opc opt %s -p split-reductions

// CHECK-LABEL: @the_last_axis_goes_first
// CHECK-NEXT: %0 = graph.reduce %x kind "max" axes [1] : f32[100, 1]
// CHECK-NEXT: graph.reduce %0 kind "max" axes [0] : f32[1, 1]
graph.func @the_last_axis_goes_first(%x: f32[100, 200]) {
  %0 = graph.reduce %x kind "max" axes [0, 1] : f32[1, 1]
  graph.return %0
}

// CHECK-LABEL: @columns_go_by_runs_of_rows
// CHECK-NEXT: %0 = graph.reduce %x kind "sum" axes [0] every 32 : f32[(n + 31) floordiv 32, 64]
// CHECK-NEXT: graph.reduce %0 kind "sum" axes [0] : f32[1, 64]
graph.func @columns_go_by_runs_of_rows(%x: f32[n, 64]) {
  %0 = graph.reduce %x kind "sum" axes [0] : f32[1, 64]
  graph.return %0
}

// CHECK-LABEL: @few_long_rows_are_cut
// CHECK-NEXT: graph.reduce %x kind "sum" axes [1] every 8192 : f32[2, 13]
graph.func @few_long_rows_are_cut(%x: f32[2, 100000]) {
  %0 = graph.reduce %x kind "sum" axes [1] : f32[2, 1]
  graph.return %0
}

// CHECK-LABEL: @a_column_that_is_contiguous_stays_whole
// CHECK-NEXT: graph.transpose
// CHECK-NEXT: graph.reduce %0 kind "sum" axes [0] : f32[1, 64]
graph.func @a_column_that_is_contiguous_stays_whole(%x: f32[64, 999]) {
  %0 = graph.transpose %x axes [1, 0] : f32[999, 64]
  %1 = graph.reduce %0 kind "sum" axes [0] : f32[1, 64]
  graph.return %1
}

// CHECK-LABEL: @short_rows_that_lie_end_to_end_are_one_row
// CHECK: graph.reshape %x : u8[1, 300]
// CHECK: graph.reduce %y kind "max" axes [1] : u8[100, 1]
graph.func @short_rows_that_lie_end_to_end_are_one_row(%x: u8[100, 3], %y: u8[100, 3] strides [4, 1]) {
  %0 = graph.reduce %x kind "max" axes [0, 1] : u8[1, 1]
  %1 = graph.reduce %y kind "max" axes [0, 1] : u8[1, 1]
  graph.return %0, %1
}
