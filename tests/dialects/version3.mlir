// Version 3 of the stored format: the chain rule's arithmetic, and `mod`. Never change this file.
builtin.module attributes {graph.stage = "graph"} {
  graph.func @chained(%grad: f32[n], %x: f32[n], %pairs: f32[2*n], %seed: int as seed) version 3 {
    %product = graph.chain_multiply %grad, %x : f32[n]
    %quotient = graph.chain_divide %grad, %x : f32[n]
    %dpairs = nn.glu_backward %grad, %pairs axis 0 chain : f32[2*n]
    %next = graph.size value mod(1103515245*seed + 12345, 2147483648) : i64[]
    graph.return %product, %quotient, %dpairs, %next
  }
}
