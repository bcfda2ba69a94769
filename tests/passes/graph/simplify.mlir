// RUN: opc opt %s -p simplify

// CHECK-LABEL: @constants_fold_and_repeats_merge
// CHECK-NEXT: %0 = graph.exp %x
// CHECK-NEXT: %1 = graph.full value 0.25 : f32[]
// CHECK-NEXT: %2 = graph.multiply %0, %1
// CHECK-NEXT: %3 = graph.add %2, %0
// CHECK-NEXT: graph.return %3
graph.func @constants_fold_and_repeats_merge(%x: f32[n]) {
  %two = graph.full value 2.0 : f32[]
  %0 = graph.add %two, %two : f32[]
  %1 = graph.exp %x : f32[n]
  %2 = graph.divide %1, %0 : f32[n]
  %3 = graph.exp %x : f32[n]
  %unused = graph.log %x : f32[n]
  %4 = graph.add %2, %3 : f32[n]
  graph.return %4
}

// CHECK-LABEL: @identities_go
// CHECK-NEXT: graph.return %x
graph.func @identities_go(%x: f32[n, 4]) {
  %0 = graph.full value -0.0 : f32[]
  %1 = graph.add %x, %0 : f32[n, 4]
  %2 = graph.cast %1 : f64[n, 4]
  %3 = graph.cast %2 : f32[n, 4]
  %4 = graph.slice %3 start [0, 0] step [1, 1] : f32[n, 0]
  %5 = graph.concat %3, %4 axis 1 : f32[n, 4]
  %6 = graph.transpose %5 axes [0, 1] : f32[n, 4]
  graph.return %6
}

// CHECK-LABEL: @what_would_change_a_bit_stays
// CHECK: graph.add
// CHECK: graph.divide
// CHECK-NEXT: graph.cast {{.*}} : f16[n]
// CHECK-NEXT: graph.cast {{.*}} : f32[n]
graph.func @what_would_change_a_bit_stays(%x: f32[n]) {
  %0 = graph.full value 0.0 : f32[]
  %1 = graph.add %x, %0 : f32[n]
  %2 = graph.full value 3.0 : f32[]
  %3 = graph.divide %1, %2 : f32[n]
  %4 = graph.cast %3 : f16[n]
  %5 = graph.cast %4 : f32[n]
  graph.return %5
}
