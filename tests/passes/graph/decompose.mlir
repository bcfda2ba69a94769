// RUN: opc opt %s -p decompose

// CHECK-LABEL: @glu
// CHECK-NEXT: %0 = graph.slice %x start [0, 0] step [1, 1] : f32[h, 3] loc("model.py":7:0)
// CHECK-NEXT: %1 = graph.slice %x start [h, 0] step [1, 1] : f32[h, 3]
// CHECK-NEXT: %2 = graph.negative %1
// CHECK-NEXT: %3 = graph.exp %2
// CHECK: %7 = graph.divide
// CHECK-NEXT: %8 = graph.multiply %0, %7
// CHECK-NEXT: graph.return %8
graph.func @glu(%x: f32[2*h, 3]) {
  %0 = nn.glu %x axis 0 : f32[h, 3] loc("model.py":7:0)
  graph.return %0
}

// CHECK-LABEL: @glu_backward
// CHECK: graph.exp
// CHECK-NOT: graph.exp
// CHECK: graph.concat {{.*}} axis 1 : f32[n, 2*h]
graph.func @glu_backward(%g: f32[n, h], %x: f32[n, 2*h]) {
  %0 = nn.glu_backward %g, %x axis 1 : f32[n, 2*h]
  graph.return %0
}
