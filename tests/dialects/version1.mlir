// Version 1 of the `graph` format, written by hand. Every later opc must run this file as it is.
graph.func @sample(%x: f32[n, 2*h] strided, %y: f16[n] strides [4], %rate: float, %k: int as k)
    version 1 hints [n = 64] {
  graph.guard that [k >= 0, k < n] why "for a row"
  graph.guard_scalar %rate test ">" value 0.0 outcome true
  %gated = nn.glu %x axis 1 : f32[n, h] loc("model.py":3:0)
  %back = nn.glu_backward %gated, %x axis 1 : f32[n, 2*h]
  %row = graph.slice %back start [k, 2*h - 1] step [1, -2] : f32[1, h]
  %tall = graph.broadcast %row : f32[n, h]
  %turned = graph.transpose %tall axes [1, 0] : f32[h, n]
  %scale = graph.cast %rate : f32[]
  %loose = graph.demote %scale : f16[]
  %scaled = graph.multiply %y, %loose : f16[n]
  %wide = graph.cast %scaled : f32[n]
  %sum = graph.add %turned, %wide : f32[h, n]
  %flat = graph.reshape %sum : f32[h*n]
  %table = graph.constant key "table" : f32[2]
  %soft = nn.sigmoid %table : f32[2]
  %joined = graph.concat %flat, %soft axis 0 : f32[h*n + 2]
  %position = graph.iota axis 0 : i64[h*n + 2]
  %half = graph.size value min(n floordiv 2, 3) : i64[]
  %early = graph.less %position, %half : bool[h*n + 2]
  %lowest = graph.full value -inf : f32[]
  %result = graph.where %early, %lowest, %joined : f32[h*n + 2]
  graph.return %result, %scaled
}
graph.resource key "table" type f32[2] data "0x000000000000807f"
