// Version 6 of the graph text. Later versions of opc must go on reading this file as it is.
graph.func @version6(%x: f64[n, 1, 4], %w: f64[2, 1, 2], %at: i64[4]) version 6 {
  // Windows at -1 and 1, whose taps are two apart. The first has one in the padding.
  %y = nn.conv %x, %w stride [2] dilation [2] padding [1] groups 1 : f64[n, 2, 2]
  %image = nn.conv_transpose %y, %w stride [2] dilation [2] padding [1] groups 1 : f64[n, 1, 4]
  %weights = nn.conv_weight %x, %y stride [2] dilation [2] padding [1] groups 1 : f64[2, 1, 2]
  %bytes = graph.cast %x : u8[n, 1, 4]
  %signed = graph.cast %w : i8[2, 1, 2]
  %exact = nn.conv %bytes, %signed stride [1] dilation [1] padding [0] groups 1 : i32[n, 2, 1]

  %most = nn.pool %x stride [2] dilation [1] padding [1] kind "max" taps [2] : f64[n, 1, 3]
  %sums = nn.pool %x stride [1] dilation [1] padding [0] kind "sum" taps [3] : f64[n, 1, 2]
  %turned = graph.transpose %y axes [0, 2, 1] layout : f64[n, 2, 2]

  %first = graph.slice %x start [0, 0, 0] step [1, 1, 1] : f64[1, 1, 4]
  %values = graph.reshape %first : f64[4]
  %twos = graph.full value 2.0 : f64[2]
  %greatest = graph.scatter %twos, %values, %at axes [0] kind "max" : f64[2]
  %least = graph.scatter %twos, %values, %at axes [0] kind "min" : f64[2]
  %product = graph.scatter %twos, %values, %at axes [0] kind "prod" : f64[2]
  graph.return %y, %image, %weights, %exact, %most, %sums, %turned, %greatest, %least, %product
}
