module tenure.dev/tenure

go 1.26
