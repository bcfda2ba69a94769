// Version 2 of the stored format: operations with several results. Never change this file.
builtin.module attributes {graph.stage = "graph"} {
  graph.func @spread(%x: f32[n, 6], %w: f32[6], %grad: f32[n, 1]) version 2 {
    %scaled = graph.multiply %x, %w : f32[n, 6]
    %mean, %variance = nn.moments %scaled axes [1] : f32[n, 1], f32[n, 1]
    %y = graph.add %mean, %variance : f32[n, 1]
    %dx, %dw = graph.vjp %y, %grad, %x, %w : f32[n, 6], f32[6]
    graph.return %mean, %variance, %dx, %dw
  }
}
