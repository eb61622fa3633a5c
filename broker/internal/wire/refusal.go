package wire

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Refuse returns a request's own response, with an error for the whole and for each
// topic, partition, group or resource that the request names. It goes by the names of
// kmsg's fields, which a response shares with its request.
func Refuse(req kmsg.Request, code *kerr.Error, message string) kmsg.Response {
	resp := req.ResponseKind()
	refusal{code.Code, &message}.fill(reflect.ValueOf(resp).Elem(), reflect.ValueOf(req).Elem())
	return resp
}

type refusal struct {
	code    int16
	message *string
}

// fill makes a struct of the response answer a struct of the request, or a bare name
// or number.
func (r refusal) fill(answer, asked reflect.Value) {
	answer.Addr().Interface().(interface{ Default() }).Default()
	for about, field := range answer.Fields() {
		switch about.Name {
		case "ErrorCode":
			field.SetInt(int64(r.code))
		case "ErrorMessage":
			field.Set(reflect.ValueOf(r.message))
		case "BaseOffset", "LowWatermark", "HighWatermark", "ProducerEpoch":
			field.SetInt(-1)
		case "Topic", "TopicID", "Partition", "Group", "ResourceType", "ResourceName":
			repeatName(field, asked, about.Name)
		case "Topics":
			r.fillList(field, asked, "TopicNames")
			r.fillList(field, asked, about.Name)
		case "Partitions", "Groups", "Resources", "Markers":
			r.fillList(field, asked, about.Name)
		}
	}
	switch a := answer.Addr().Interface().(type) {
	case *kmsg.WriteTxnMarkersResponseMarker:
		a.ProducerID = asked.FieldByName("ProducerID").Int()
	case *kmsg.AlterReplicaLogDirsResponse:
		for _, dir := range asked.Addr().Interface().(*kmsg.AlterReplicaLogDirsRequest).Dirs {
			var inDir kmsg.AlterReplicaLogDirsResponse
			r.fillList(reflect.ValueOf(&inDir.Topics).Elem(), reflect.ValueOf(&dir).Elem(), "Topics")
			a.Topics = append(a.Topics, inDir.Topics...)
		}
	case *kmsg.FetchResponse:
		a.ErrorCode = 0 // that one is about the session
	}
}

func (r refusal) fillList(answers, asked reflect.Value, name string) {
	if asked.Kind() != reflect.Struct {
		return
	}
	list := asked.FieldByName(name)
	if !list.IsValid() || list.Len() == 0 {
		return
	}
	answers.Set(reflect.MakeSlice(answers.Type(), list.Len(), list.Len()))
	for i := range list.Len() {
		r.fill(answers.Index(i), list.Index(i))
	}
}

func repeatName(field, asked reflect.Value, name string) {
	if asked.Kind() == reflect.Struct {
		asked = asked.FieldByName(name)
	}
	switch {
	case !asked.IsValid():
	case asked.Type() == field.Type():
		field.Set(asked)
	case reflect.PointerTo(asked.Type()) == field.Type():
		field.Set(asked.Addr())
	}
}
