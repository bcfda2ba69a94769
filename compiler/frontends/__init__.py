"""Each front end turns one kind of program into IR at stage `graph`."""
