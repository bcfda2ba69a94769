// RUN: opc opt %s -p fuse,fold-views,coalesce,schedule --target cpu:x86-64-v3

// CHECK-LABEL: @each_value_sits_in_the_outermost_loop_it_can
// CHECK: kernel.load %s
// CHECK-NEXT: kernel.parallel over [i0 < 100] {
// CHECK-NEXT: kernel.load %b
// CHECK-NEXT: graph.multiply
// CHECK-NEXT: kernel.for over [i1 < 300] lanes 8 {
// CHECK-NEXT: kernel.load %x
graph.func @each_value_sits_in_the_outermost_loop_it_can(%x: f32[100, 300], %b: f32[100, 1], %s: f32[]) {
  %0 = graph.multiply %b, %s : f32[100, 1]
  %1 = graph.add %x, %0 : f32[100, 300]
  graph.return %1
}

// CHECK-LABEL: @the_widest_type_sets_the_lanes
// CHECK: lanes 4
graph.func @the_widest_type_sets_the_lanes(%x: u8[100]) {
  %0 = graph.cast %x : f64[100]
  graph.return %0
}

// CHECK-LABEL: @a_transposed_operand_goes_through_scratch
// CHECK: kernel.parallel over [i0_tile < {{[0-9]+}}, i1_tile < {{[0-9]+}}] {
// CHECK-NEXT: %0 = kernel.scratch
// CHECK-NEXT: kernel.transpose %x, %0 {{.*}} lanes 8{{$}}
// CHECK: kernel.load %0
graph.func @a_transposed_operand_goes_through_scratch(%x: f32[1024, 1024]) {
  %0 = graph.transpose %x axes [1, 0] : f32[1024, 1024]
  graph.return %0
}

// CHECK-LABEL: @a_large_transposed_operand_is_prefetched
// CHECK: kernel.transpose %x, {{.*}} ahead
graph.func @a_large_transposed_operand_is_prefetched(%x: f32[4096, 4096]) {
  %0 = graph.transpose %x axes [1, 0] : f32[4096, 4096]
  graph.return %0
}

// CHECK-LABEL: @only_a_large_result_is_streamed
// CHECK: kernel.if that [n >= 1, {{.*}}*n >= {{[0-9]+}}] {
// CHECK: kernel.store {{.*}} stream
// CHECK: kernel.if
// CHECK-NOT: stream
graph.func @only_a_large_result_is_streamed(%x: f32[n]) {
  %0 = graph.negative %x : f32[n]
  graph.return %0
}

// CHECK-LABEL: @a_result_that_fits_beside_the_operand_is_cached
// CHECK: kernel.store {{.*}} stream
// CHECK: kernel.store
// CHECK-NOT: stream
graph.func @a_result_that_fits_beside_the_operand_is_cached(%x: f32[2500000]) {
  %0 = graph.negative %x : f32[2500000]
  %1 = graph.multiply %x, %x : f32[2500000]
  graph.return %0, %1
}

// CHECK-LABEL: @each_half_of_a_short_row_is_prefetched
// CHECK: kernel.load %x {{.*}} prefetch 4096
// CHECK: kernel.load %x {{.*}} prefetch 4096
graph.func @each_half_of_a_short_row_is_prefetched(%x: f32[262144, 64]) {
  %0 = graph.slice %x start [0, 0] step [1, 1] : f32[262144, 32]
  %1 = graph.slice %x start [0, 32] step [1, 1] : f32[262144, 32]
  %2 = graph.add %0, %1 : f32[262144, 32]
  graph.return %2
}
