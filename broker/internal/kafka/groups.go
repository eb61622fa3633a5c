package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/strake/strake/broker/internal/group"
)

// groupOperations are all that Kafka knows for a group. Strake has no ACLs.
const groupOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe |
	1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs

func (n *Node) joinGroup(ctx context.Context, req *kmsg.JoinGroupRequest, client group.Client) kmsg.Response {
	j, err := n.groups().Join(ctx, req, client)
	resp := &kmsg.JoinGroupResponse{
		ErrorCode: n.coordinatorCode(err), Generation: j.Generation, LeaderID: j.LeaderID,
		SkipAssignment: j.SkipAssignment, MemberID: j.MemberID, Members: j.Members,
	}
	if err == nil {
		resp.ProtocolType = &j.ProtocolType
		resp.Protocol = &j.Protocol
	}
	return resp
}

func (n *Node) syncGroup(ctx context.Context, req *kmsg.SyncGroupRequest) kmsg.Response {
	s, err := n.groups().Sync(ctx, req)
	resp := &kmsg.SyncGroupResponse{ErrorCode: n.coordinatorCode(err), MemberAssignment: s.Assignment}
	if err == nil {
		resp.ProtocolType = &s.ProtocolType
		resp.Protocol = &s.Protocol
	}
	return resp
}

func (n *Node) heartbeat(req *kmsg.HeartbeatRequest) kmsg.Response {
	err := n.groups().Heartbeat(req.Group, group.Identity{MemberID: req.MemberID, InstanceID: req.InstanceID}, req.Generation)
	return &kmsg.HeartbeatResponse{ErrorCode: n.coordinatorCode(err)}
}

func (n *Node) leaveGroup(req *kmsg.LeaveGroupRequest) kmsg.Response {
	var leaving []group.Identity
	if req.Version < 3 {
		leaving = append(leaving, group.Identity{MemberID: req.MemberID})
	}
	for _, m := range req.Members {
		leaving = append(leaving, group.Identity{MemberID: m.MemberID, InstanceID: m.InstanceID})
	}
	outcomes, err := n.groups().Leave(req.Group, leaving)
	resp := &kmsg.LeaveGroupResponse{ErrorCode: n.coordinatorCode(err)}
	for i, outcome := range outcomes {
		code := n.coordinatorCode(outcome)
		if req.Version < 3 {
			resp.ErrorCode = code
		}
		resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{MemberID: leaving[i].MemberID, InstanceID: leaving[i].InstanceID, ErrorCode: code})
	}
	return resp
}

func (n *Node) listGroups(req *kmsg.ListGroupsRequest) kmsg.Response {
	var states []string
	for _, state := range req.StatesFilter {
		states = append(states, strings.TrimSpace(state))
	}
	hasState, hasType := oneOf(states), oneOf(req.TypesFilter)
	groups, err := n.groups().List()
	groups = slices.DeleteFunc(groups, func(g kmsg.ListGroupsResponseGroup) bool { return !hasState(g.GroupState) || !hasType(g.GroupType) })
	return &kmsg.ListGroupsResponse{ErrorCode: n.coordinatorCode(n.unlessElsewhere(err)), Groups: groups}
}

// oneOf returns a filter's test, which ignores letter case. An empty filter passes everything.
func oneOf(filter []string) func(string) bool {
	wanted := map[string]bool{}
	for _, name := range filter {
		wanted[strings.ToLower(name)] = true
	}
	return func(name string) bool { return len(wanted) == 0 || wanted[strings.ToLower(name)] }
}

func (n *Node) describeGroups(req *kmsg.DescribeGroupsRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeGroupsResponse()
	seen := set[string]{}
	for _, name := range req.Groups {
		if !seen.add(name) {
			continue
		}
		described, err := n.groups().Describe(name)
		if errors.Is(err, kerr.GroupIDNotFound) {
			described.ErrorMessage = new(fmt.Sprintf("Group %s not found.", name))
			if req.Version < 6 {
				err = nil
			}
		}
		described.ErrorCode = n.coordinatorCode(err)
		if err == nil && req.IncludeAuthorizedOperations {
			described.AuthorizedOperations = groupOperations
		}
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

func (n *Node) deleteGroups(req *kmsg.DeleteGroupsRequest) kmsg.Response {
	resp := kmsg.NewPtrDeleteGroupsResponse()
	seen := set[string]{}
	for _, name := range req.Groups {
		if seen.add(name) {
			resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: n.coordinatorCode(n.groups().Delete(name))})
		}
	}
	return resp
}
