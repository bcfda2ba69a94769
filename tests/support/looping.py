"""Programs with loops and branches, as text."""

NEWTON = """
graph.func @newton(%x: f64[n], %most: int as most) version 4 {
  %go = graph.full value true : bool[]
  %on, %root = graph.while i carries %again = %go, %y = %x : bool[], f64[n] {
    graph.if that [i >= most] {
      graph.raise error "ValueError" message "no */ \\"root\\" in 100%s" loc("newton.py":3:1)
      graph.yield
    }
    %ratio = graph.divide %x, %y : f64[n] loc("newton.py":4:1)
    %twice = graph.add %y, %ratio : f64[n] loc("newton.py":4:1)
    %half = graph.full value 0.5 : f64[n]
    %next = graph.multiply %twice, %half : f64[n] loc("newton.py":4:1)
    %moved = graph.not_equal %next, %y : bool[n] loc("newton.py":5:1)
    %count = graph.cast %moved : i64[n]
    %sums = graph.reduce %count kind "sum" axes [0] : i64[1] loc("newton.py":5:1)
    %sum = graph.reshape %sums : i64[]
    %none = graph.full value 0 : i64[]
    %more = graph.greater %sum, %none : bool[] loc("newton.py":5:1)
    graph.yield %more, %next
  }
  graph.return %root
}"""
"""Square roots, or a ValueError after `most` iterations."""

PREFIX = """
graph.func @prefix(%x: f64[n] strided, %table: f64[m], %rows: i64[n]) version 4 {
  %zero = graph.full value 0.0 : f64[]
  %total, %sums = graph.for i < n carries %sum = %zero, %a = %x : f64[], f64[n] {
    %row = graph.slice %rows start [i] step [1] : i64[1]
    %found = graph.gather %table, %row axes [0] : f64[1]
    %term = graph.reshape %found : f64[]
    %is_negative = graph.less %term, %zero : bool[]
    graph.if %is_negative {
      graph.raise %a updates [0] error "ArithmeticError" message "negative" loc("prefix.py":4:1)
      graph.yield
    }
    %next = graph.add %sum, %term : f64[] loc("prefix.py":5:1)
    %piece = graph.reshape %next : f64[1]
    %stored = graph.update_slice %a, %piece start [i] step [1] : f64[n] loc("prefix.py":6:1)
    graph.yield %next, %stored
  }
  graph.return %total, %sums updates [0]
}"""
"""Stores the running sums of `table[rows]` in `x`, up to a negative term."""

HALVINGS = """
graph.func @halvings(%x: f64[]) version 4 {
  %go = graph.full value true : bool[]
  %on, %last, %all = graph.while i carries %again = %go, %y = %x counted m : bool[], f64[], f64[m] {
    %half = graph.full value 0.5 : f64[]
    %next = graph.multiply %y, %half : f64[] loc("halvings.py":3:1)
    %more = graph.greater %next, %half : bool[]
    graph.yield %more, %next, %next
  } loc("halvings.py":2:1)
  graph.return %all
}"""
"""Its storage has no bound, and its result is late."""
