package kafka

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/wire"
)

func TestEveryAdvertisedRequestHasItsRightsDecided(t *testing.T) {
	for _, api := range wire.Versions() {
		require.Contains(t, readOnlyRights, kmsg.Key(api.ApiKey), kmsg.NameForKey(api.ApiKey))
	}
}

func TestARequestThatIsNotListedIsRefused(t *testing.T) {
	require.Equal(t, kerr.ClusterAuthorizationFailed, readOnlyRefusal(kmsg.NewPtrCreateACLsRequest()))
}

func TestARefusalNamesWhatWasAskedFor(t *testing.T) {
	refuse := func(req kmsg.Request) kmsg.Response { return wire.Refuse(req, readOnlyRefusal(req), "no") }
	elected := refuse(&kmsg.ElectLeadersRequest{Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "t", Partitions: []int32{3}}}})
	require.Equal(t, []kmsg.ElectLeadersResponseTopic{{Topic: "t", Partitions: []kmsg.ElectLeadersResponseTopicPartition{
		{Partition: 3, ErrorCode: kerr.ClusterAuthorizationFailed.Code, ErrorMessage: new("no")},
	}}}, elected.(*kmsg.ElectLeadersResponse).Topics)

	// This also covers the requests that are not advertised.
	for key, refusal := range readOnlyRights {
		if refusal != nil {
			req := key.Request()
			populate(reflect.ValueOf(req).Elem(), "t", 2)
			resp := wire.Refuse(req, refusal, "no")
			require.Contains(t, fmt.Sprintf("%+v", resp), fmt.Sprint("ErrorCode:", refusal.Code), key.Name())
		}
	}
}
