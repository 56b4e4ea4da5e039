package tenure

import (
	"reflect"
	"testing"
)

func TestAGrantReadsTheSameInAnyLayout(t *testing.T) {
	want := event{Event: "granted", ID: 1, Token: 1799381607000123, Slot: 2, Until: 6620, Margin: 1405}
	for _, line := range []string{
		`{"event":"granted","id":1,"token":1799381607000123,"slot":2,"until":6620,"margin":1405}`,
		`{"event":"granted","id":1,"token":1799381607000123,"slot":2,"until":6620,"margin":1405,"new":[]}`,
		`{"margin": 1405, "until": 6620, "slot": 2, "token": 1799381607000123, "id": 1, "event": "granted"}`,
	} {
		if got, err := parseEvent([]byte(line)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", line, got, err)
		}
	}
}

func TestOnlyAnUnknownEventMayHaveFieldsOfOtherTypes(t *testing.T) {
	for line, valid := range map[string]bool{
		`{"until":"noon","event":"new"}`:     true,
		`{"until":"noon","event":"granted"}`: false,
		`[]`:                                 false,
		`{"event":"granted","id":1,"token":1,"slot":0,"until":1,"margin":1`:                     false,
		`{"event":"granted","id":1,"token":99999999999999999999,"slot":0,"until":1,"margin":1}`: false,
	} {
		if _, err := parseEvent([]byte(line)); (err == nil) != valid {
			t.Errorf("%s: got %v", line, err)
		}
	}
}
