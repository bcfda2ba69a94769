// RUN: opc opt %s -p differentiate

// A named operator gives its own gradient.
// CHECK-LABEL: @glu
// CHECK-NEXT: nn.glu %x
// CHECK-NEXT: nn.glu_backward %g, %x axis 1 chain : f32[n, 2*h] loc("model.py":7:0)
// CHECK-NOT: graph.vjp
graph.func @glu(%x: f32[n, 2*h], %g: f32[n, h]) {
  %y = nn.glu %x axis 1 : f32[n, h] loc("model.py":7:0)
  %dx = graph.vjp %y, %g, %x : f32[n, 2*h]
  graph.return %dx
}

// Only the gradient that is asked for is built, and it is summed over the broadcast axis.
// CHECK-LABEL: @weight
// CHECK-NEXT: graph.multiply %x, %w
// CHECK-NEXT: [[product:%[0-9]+]] = graph.chain_multiply %g, %x
// CHECK-NEXT: graph.reduce [[product]] kind "sum" axes [0] : f32[1, m]
graph.func @weight(%x: f32[n, m], %w: f32[m], %g: f32[n, m]) {
  %y = graph.multiply %x, %w : f32[n, m]
  %dw = graph.vjp %y, %g, %w : f32[m]
  graph.return %dw
}

// CHECK-LABEL: @slice
// CHECK: [[zeros:%[0-9]+]] = graph.full value 0.0 : f32[2]
// CHECK-NEXT: graph.concat [[zeros]], %g axis 0 : f32[n + 2]
graph.func @slice(%x: f32[n + 2], %g: f32[n]) {
  %y = graph.slice %x start [2] step [1] : f32[n]
  %dx = graph.vjp %y, %g, %x : f32[n + 2]
  graph.return %dx
}

// CHECK-LABEL: @stopped
// CHECK-NEXT: nn.stop_gradient
// CHECK-NEXT: graph.full value 0.0 : f32[n]
graph.func @stopped(%x: f32[n], %g: f32[n]) {
  %y = nn.stop_gradient %x : f32[n]
  %dx = graph.vjp %y, %g, %x : f32[n]
  graph.return %dx
}
