// RUN: opc opt %s -p guard-sizes

// CHECK-LABEL: @undecided_is_guarded_once
// CHECK-NEXT: graph.guard that [m == n] why "for graph.add"
// CHECK-NEXT: graph.add
// CHECK-NEXT: graph.multiply
graph.func @undecided_is_guarded_once(%a: f32[n], %b: f32[m]) {
  %0 = graph.add %a, %b : f32[n]
  %1 = graph.multiply %0, %b : f32[n]
  graph.return %1
}

// CHECK-LABEL: @a_size_cannot_be_negative
// CHECK-NEXT: graph.guard that [n - 2 >= 0]
// CHECK-NEXT: graph.slice
graph.func @a_size_cannot_be_negative(%a: f32[n]) {
  %0 = graph.slice %a start [1] step [1] : f32[n - 2]
  graph.return %0
}

// CHECK-LABEL: @proved_is_not_guarded
// CHECK-NEXT: graph.slice
graph.func @proved_is_not_guarded(%a: f32[n]) {
  %0 = graph.slice %a start [1] step [1] : f32[max(n - 2, 0)]
  graph.return %0
}
