// Package oracle compares Strake's answers with Apache Kafka's. It has only
// tests, with the build tag "kafka".
//
// A scenario is a script that runs once against each broker, over raw
// connections and at exact request versions:
//
//	compareVersions(t, kmsg.DeleteGroups, func(s *session, v int16) {
//		ask(s, "an unknown group", &kmsg.DeleteGroupsRequest{Version: v, Groups: []string{s.name("g")}})
//	})
//
// Answers with the same label are compared field by field, and a closed connection
// counts as an answer. The order of a list does not count, nor do messages, addresses,
// the present time, or the values of the ids that a broker makes up. An answer is
// compared as it is when the script ends, so a script may remove from it what
// belongs to other scenarios, which share the two brokers.
//
// Every difference must have a row in docs/differences.md.
// A run of the whole package also fails if a row was not needed, or if some version
// of an advertised request was never compared.
package oracle
