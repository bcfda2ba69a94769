// RUN: opc opt %s -p widen

// CHECK-LABEL: @only_the_result_rounds
// CHECK-NEXT: %0 = graph.full value 0.999 : f32[]
// CHECK-NEXT: %1 = graph.cast %x : f32[n]
// CHECK-NEXT: %2 = graph.multiply %1, %0 : f32[n]
// CHECK-NEXT: %3 = graph.add %2, %1 : f32[n]
// CHECK-NEXT: %4 = graph.cast %3 : bf16[n]
graph.func @only_the_result_rounds(%x: bf16[n]) {
  %0 = graph.full value 0.999 : f32[]
  %1 = graph.demote %0 : bf16[]
  %2 = graph.multiply %x, %1 : bf16[n]
  %3 = graph.add %2, %x : bf16[n]
  graph.return %3
}

// CHECK-LABEL: @a_cast_and_a_literal_round
// CHECK-NEXT: %0 = graph.cast %x : bf16[n]
// CHECK-NEXT: %1 = graph.cast %0 : f32[n]
// CHECK-NEXT: %2 = graph.full value 1.0 : f32[]
// CHECK-NEXT: graph.less %1, %2 : bool[n]
graph.func @a_cast_and_a_literal_round(%x: f32[n]) {
  %0 = graph.cast %x : bf16[n]
  %1 = graph.full value 0.999 : bf16[]
  %2 = graph.less %0, %1 : bool[n]
  graph.return %2
}
