module tenure.dev/driver

go 1.26

require tenure.dev/tenure v0.0.0

replace tenure.dev/tenure => ../../../../clients/go
