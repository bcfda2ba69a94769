// RUN: opc opt %s -p fuse,fold-views,join-sweeps

// CHECK-LABEL: @independent_reductions_share_a_loop
// CHECK: kernel.reduce over [{{.*}}] : f32[], f32[] {
// CHECK-NOT: kernel.reduce
// CHECK: kernel.accumulate {{.*}} kind "max"
// CHECK-NOT: kernel.reduce
// CHECK: kernel.accumulate {{.*}} kind "min"
graph.func @independent_reductions_share_a_loop(%x: f32[64, 100]) {
  %0 = graph.reduce %x kind "max" axes [1] : f32[64, 1]
  %1 = graph.negative %0 : f32[64, 1]
  %2 = graph.reduce %x kind "min" axes [1] : f32[64, 1]
  %3 = graph.add %1, %2 : f32[64, 1]
  graph.return %3
}

// CHECK-LABEL: @a_reduction_waits_for_a_result_that_it_needs
// CHECK: kernel.reduce over [{{.*}}] : f32[] {
// CHECK: kernel.reduce over [{{.*}}] : f32[] {
graph.func @a_reduction_waits_for_a_result_that_it_needs(%x: f32[64, 100]) {
  %0 = graph.reduce %x kind "max" axes [1] : f32[64, 1]
  %1 = graph.subtract %x, %0 : f32[64, 100]
  %2 = graph.reduce %1 kind "sum" axes [1] : f32[64, 1]
  graph.return %2
}

// CHECK-LABEL: @no_reduction_loses_lanes_to_a_wider_one
// CHECK: kernel.reduce over [{{.*}}] : f32[] {
// CHECK: kernel.reduce over [{{.*}}] : f64[] {
graph.func @no_reduction_loses_lanes_to_a_wider_one(%x: f32[64, 100]) {
  %0 = graph.reduce %x kind "max" axes [1] : f32[64, 1]
  %1 = graph.cast %x : f64[64, 100]
  %2 = graph.reduce %1 kind "sum" axes [1] : f64[64, 1]
  graph.return %0, %2
}
