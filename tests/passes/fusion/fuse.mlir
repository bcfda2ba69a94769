// RUN: opc opt %s -p fuse

// CHECK-LABEL: @results_that_share_data_share_a_kernel
// CHECK-NEXT: %0, %1 = graph.fusion : f32[n], f32[n] {
// CHECK-NEXT: graph.add
// CHECK-NEXT: graph.subtract
// CHECK-NEXT: graph.yield
graph.func @results_that_share_data_share_a_kernel(%a: f32[n], %b: f32[n]) {
  %0 = graph.add %a, %b : f32[n]
  %1 = graph.subtract %a, %b : f32[n]
  graph.return %0, %1
}

// CHECK-LABEL: @both_pieces_of_a_concat_share_a_value
// CHECK-NEXT: graph.fusion : f32[n, 2*h] {
// CHECK-NOT: graph.fusion
// CHECK: graph.return
graph.func @both_pieces_of_a_concat_share_a_value(%x: f32[h, n]) {
  %0 = graph.transpose %x axes [1, 0] : f32[n, h]
  %1 = graph.asinh %0 : f32[n, h]
  %2 = graph.negative %1 : f32[n, h]
  %3 = graph.concat %1, %2 axis 1 : f32[n, 2*h]
  graph.return %3
}

// CHECK-LABEL: @cheap_work_is_repeated
// CHECK-NEXT: graph.fusion : f32[n] {
// CHECK-NEXT: graph.negative
// CHECK-NOT: graph.fusion
// CHECK: graph.return
graph.func @cheap_work_is_repeated(%x: f32[n + 1]) {
  %0 = graph.negative %x : f32[n + 1]
  %1 = graph.slice %0 start [0] step [1] : f32[n]
  %2 = graph.slice %0 start [1] step [1] : f32[n]
  %3 = graph.add %1, %2 : f32[n]
  graph.return %3
}

// CHECK-LABEL: @costly_work_is_stored
// CHECK-NEXT: graph.fusion notes ["graph.exp is stored: fusing would compute each element 1024 times"]
// CHECK: graph.fusion : f32[n, m] {
graph.func @costly_work_is_stored(%x: f32[n, m], %b: f32[m]) {
  %0 = graph.exp %b : f32[m]
  %1 = graph.add %x, %0 : f32[n, m]
  graph.return %1
}

// CHECK-LABEL: @work_that_can_be_hoisted_is_not_repeated
// CHECK-NEXT: graph.fusion : f32[n, m] {
// CHECK-NEXT: graph.exp
graph.func @work_that_can_be_hoisted_is_not_repeated(%x: f32[n, m], %b: f32[n, 1]) {
  %0 = graph.exp %b : f32[n, 1]
  %1 = graph.add %x, %0 : f32[n, m]
  graph.return %1
}

// CHECK-LABEL: @a_merge_that_would_make_a_cycle_is_refused
// CHECK: one needs the other's result
graph.func @a_merge_that_would_make_a_cycle_is_refused(%x: f32[n]) {
  %0 = graph.exp %x : f32[n]
  %1 = graph.slice %0 start [n - 1] step [-1] : f32[n]
  %2 = graph.add %1, %x : f32[n]
  graph.return %0, %2
}

// CHECK-LABEL: @an_empty_slice_of_a_matmul
// CHECK: graph.matmul
// CHECK: graph.fusion : f32[0, 13] {
// CHECK-NEXT: graph.slice
graph.func @an_empty_slice_of_a_matmul(%a: f32[100, 16], %b: f32[16, 16]) {
  %0 = graph.matmul %a, %b : f32[100, 16]
  %1 = graph.slice %0 start [98, 0] step [1, 1] : f32[0, 13]
  graph.return %1
}
