package kafka

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/group"
)

func (n *Node) joinGroup(ctx context.Context, req *kmsg.JoinGroupRequest, client group.Client) kmsg.Response {
	j, err := n.groups.Join(ctx, req, client)
	return &kmsg.JoinGroupResponse{
		ErrorCode: n.coordinatorCode(err), Generation: j.Generation, Protocol: &j.Protocol,
		LeaderID: j.LeaderID, MemberID: j.MemberID, Members: j.Members,
	}
}

func (n *Node) syncGroup(ctx context.Context, req *kmsg.SyncGroupRequest) kmsg.Response {
	assignment, err := n.groups.Sync(ctx, req)
	return &kmsg.SyncGroupResponse{ErrorCode: n.coordinatorCode(err), MemberAssignment: assignment}
}

func (n *Node) listGroups(req *kmsg.ListGroupsRequest) kmsg.Response {
	groups, err := n.groups.List()
	groups = slices.DeleteFunc(groups, func(g kmsg.ListGroupsResponseGroup) bool {
		return len(req.StatesFilter) > 0 && !slices.ContainsFunc(req.StatesFilter, func(state string) bool {
			return strings.EqualFold(state, g.GroupState)
		})
	})
	return &kmsg.ListGroupsResponse{ErrorCode: n.coordinatorCode(err), Groups: groups}
}

func (n *Node) describeGroups(req *kmsg.DescribeGroupsRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeGroupsResponse()
	seen := set[string]{}
	for _, name := range req.Groups {
		if seen.add(name) {
			described, err := n.groups.Describe(name)
			described.ErrorCode = n.coordinatorCode(err)
			resp.Groups = append(resp.Groups, described)
		}
	}
	return resp
}

func (n *Node) deleteGroups(req *kmsg.DeleteGroupsRequest) kmsg.Response {
	resp := kmsg.NewPtrDeleteGroupsResponse()
	for _, name := range req.Groups {
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: n.coordinatorCode(n.groups.Delete(name))})
	}
	return resp
}
