package setting

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Type is a kind of value, with the number that DescribeConfigs has for it.
type Type int8

// The types of Kafka's configs.
const (
	Boolean Type = 1
	String  Type = 2
	Int     Type = 3
	Short   Type = 4
	Long    Type = 5
	Double  Type = 6
	List    Type = 7
)

// Limits on the bytes of a value. The second is Kafka's.
const (
	maxLength     = 100
	maxListLength = math.MaxInt16
)

// A domain is the values that a setting takes.
type domain struct {
	kind Type
	// parse returns the canonical spelling of a value that has no space around it.
	parse func(string) (string, error)
}

func (d *Definition) parse(value string) (string, error) {
	limit := maxLength
	if d.Type() == List {
		limit = maxListLength
	}
	if len(value) > limit {
		return "", fmt.Errorf("%s has more than %d bytes", d.Name, limit)
	}
	parsed, err := d.domain.parse(strings.TrimSpace(value))
	if err != nil {
		return "", fmt.Errorf("%s=%.*q: %w", d.Name, maxLength, value, err)
	}
	return parsed, nil
}

var boolean = domain{Boolean, func(value string) (string, error) {
	value = strings.ToLower(value)
	if value != "true" && value != "false" {
		return "", errors.New("want true or false")
	}
	return value, nil
}}

func between(kind Type, least, most int64) domain {
	return domain{kind, func(value string) (string, error) {
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil || n < least || n > most {
			return "", fmt.Errorf("want a whole number from %d to %d", least, most)
		}
		return strconv.FormatInt(n, 10), nil
	}}
}

func intFrom(least int64) domain  { return between(Int, least, math.MaxInt32) }
func longFrom(least int64) domain { return between(Long, least, math.MaxInt64) }

var gzipLevel = domain{Int, func(value string) (string, error) {
	level, err := between(Int, -1, 9).parse(value)
	if err != nil || level == "0" {
		return "", errors.New("want a whole number from 1 to 9, or -1")
	}
	return level, nil
}}

var ratio = domain{Double, func(value string) (string, error) {
	if share, err := strconv.ParseFloat(value, 64); err == nil && share >= 0 && share <= 1 {
		return formatRatio(share), nil
	}
	return "", errors.New("want a number from 0 to 1")
}}

// formatRatio gives a whole number a decimal point, as Java does.
func formatRatio(share float64) string {
	if share == math.Trunc(share) {
		return strconv.FormatFloat(share, 'f', 1, 64)
	}
	return strconv.FormatFloat(share, 'g', -1, 64)
}

func oneOf(choices ...string) domain {
	return domain{String, func(value string) (string, error) {
		if !slices.Contains(choices, value) {
			return "", errors.New("want one of " + strings.Join(choices, ", "))
		}
		return value, nil
	}}
}

var policies = domain{List, func(value string) (string, error) {
	items := Items(value)
	if slices.ContainsFunc(items, func(item string) bool { return item != "compact" && item != "delete" }) {
		return "", errors.New("want delete, compact, both or neither")
	}
	return strings.Join(items, ","), nil
}}

var replicaPairs = regexp.MustCompile(`^(\*|(\d+:\d+,)*\d+:\d+)?$`)

var replicas = domain{List, func(value string) (string, error) {
	value = strings.Join(Items(value), ",")
	if !replicaPairs.MatchString(value) {
		return "", errors.New("want * or a list of PARTITION:BROKER")
	}
	return value, nil
}}

// Items returns what a list has between its commas, each item once and in order.
func Items(list string) (items []string) {
	seen := map[string]bool{"": true}
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		if !seen[item] {
			seen[item] = true
			items = append(items, item)
		}
	}
	return items
}

// Append returns a list with those of the items that it lacks at its end.
func Append(list, items string) string { return strings.Join(Items(list+","+items), ",") }

// Subtract returns a list without the items.
func Subtract(list, items string) string {
	unwanted := make(map[string]bool)
	for _, item := range Items(items) {
		unwanted[item] = true
	}
	return strings.Join(slices.DeleteFunc(Items(list), func(item string) bool { return unwanted[item] }), ",")
}
