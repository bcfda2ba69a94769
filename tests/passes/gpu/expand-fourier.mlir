// RUN: opc opt %s -p expand-fourier

graph.func @lengths(%x: c64[5, 24], %y: c64[n]) version 5 {
  %static = graph.fft %x axis 1 power 0.0 : c64[5, 24]
  %any = graph.fft %y axis 0 inverse power 1.0 : c64[n]
  graph.return %static, %any
}
// CHECK: graph.reduce {{.*}} kind "sum" axes [3] : c64[5, 8, 1, 1, 3]
// CHECK: graph.reduce {{.*}} kind "sum" axes [3] : c64[5, 3, 8, 1, 1]
// CHECK: graph.if that [mod({{[0-9]+}}, n) == 0]
// CHECK: graph.for stage < bits
// CHECK: } else {
// CHECK: graph.bind {{.*}} named "padding" clamp 3*n
// CHECK-NOT: graph.fft
