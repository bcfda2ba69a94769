// RUN: opc opt %s -p fuse,fold-views,coalesce,schedule,turn-rows --target cpu:x86-64-v3

// CHECK-LABEL: @rows_of_three_are_parted_and_put_back
// CHECK: kernel.transpose %x, %{{.*}} over [column < 3, i0 < 8] lanes 8 packed{{$}}
// CHECK-NOT: kernel.load %x
// CHECK: kernel.transpose %out, %{{.*}} packed back
graph.func @rows_of_three_are_parted_and_put_back(%x: f32[1000, 3]) {
  %0 = graph.reduce %x kind "sum" axes [1] : f32[1000, 1]
  %1 = graph.divide %x, %0 : f32[1000, 3]
  graph.return %1
}

// CHECK-LABEL: @longer_rows_are_transposed_in_squares
// CHECK: kernel.transpose %x, %{{.*}} over [column < 10, i0 < 8] lanes 8{{$}}
graph.func @longer_rows_are_transposed_in_squares(%x: f32[1000, 10]) {
  %0 = graph.reduce %x kind "sum" axes [1] : f32[1000, 1]
  graph.return %0
}

// CHECK-LABEL: @a_row_with_a_gap_is_not_touched_whole
// CHECK-NOT: kernel.transpose
graph.func @a_row_with_a_gap_is_not_touched_whole(%x: f32[1000, 3]) {
  %0 = graph.slice %x start [0, 0] step [1, 2] : f32[1000, 2]
  %1 = graph.reduce %0 kind "sum" axes [1] : f32[1000, 1]
  graph.return %1
}

// CHECK-LABEL: @rows_are_not_read_for_a_loop_that_never_runs
// CHECK: kernel.if that [n >= 1] {
// CHECK-NEXT: kernel.transpose %x
graph.func @rows_are_not_read_for_a_loop_that_never_runs(%x: f32[1000, 1, 3], %y: f32[1, n, 3]) {
  %0 = graph.multiply %x, %y : f32[1000, n, 3]
  %1 = graph.reduce %0 kind "sum" axes [2] : f32[1000, n, 1]
  %2 = graph.reduce %1 kind "sum" axes [1] : f32[1000, 1, 1]
  graph.return %2
}
