// Version 4 of the graph text. Later versions of opc must go on reading this file as it is.
graph.func @version4(%x: f64[n], %table: f64[n, 3], %k: int) version 4 {
  graph.guard that [n >= 1]
  %zero = graph.full value 0.0 : f64[]
  %true = graph.full value true : bool[]

  // Running sums in place, until one passes 10. Each is collected too.
  %on, %total, %summed, %sums = graph.for i < n while carries %go = %true, %sum = %zero, %a = %x counted m : bool[], f64[], f64[n], f64[m] {
    %one = graph.slice %a start [i] step [1] : f64[1]
    %element = graph.reshape %one : f64[]
    %next = graph.add %sum, %element : f64[]
    %part = graph.reshape %next : f64[1]
    %b = graph.update_slice %a, %part start [i] step [1] : f64[n]
    graph.if that [i >= 7] {
      graph.raise %b updates [0] error "ValueError" message "too long"
      graph.yield
    }
    %ten = graph.full value 10.0 : f64[]
    %small = graph.less %next, %ten : bool[]
    graph.yield %small, %next, %b, %next
  }

  %stop, %halved = graph.while step carries %large = %true, %value = %total : bool[], f64[] {
    %half = graph.full value 0.5 : f64[]
    %less = graph.multiply %value, %half : f64[]
    %again = graph.greater %less, %half : bool[]
    graph.yield %again, %less
  }

  graph.bind %k named "row" clamp n - 1
  graph.bind %k named "count"
  %chosen = graph.slice %table start [row, 0] step [1, 1] : f64[1, 3]
  %kept = graph.barrier %chosen : f64[1, 3]
  %squared, %rows = graph.for j < max(count, 0) carries %y = %kept : f64[1, 3], f64[max(count, 0), 1, 3] {
    %z = graph.multiply %y, %y : f64[1, 3]
    graph.yield %z, %y
  }
  %picked = graph.if %on : f64[] {
    graph.yield %zero
  } else {
    graph.yield %halved
  }
  graph.return %sums, %squared, %rows, %picked, %summed updates [0]
}
