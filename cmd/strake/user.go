package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/strake/strake/internal/users"
)

func newUserCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "user",
		Short: "Add, remove and list the users of a broker",
		Long: `Add, remove and list the users in the file that 'strake serve --users' reads. It holds
salted hashes and no passwords, and is replaced in one step, with mode 0600, or 0640 if
it had that. A running broker follows it.`,
		Example: `  strake user add users ann
  strake user add users grafana --read-only < grafana.password
  strake user list users`,
	}
	cmd.AddCommand(newUserAddCommand(), newUserRemoveCommand(), newUserListCommand())
	return cmd
}

// fileAndName does not repeat the arguments, since one may be a password.
func fileAndName(_ *cobra.Command, args []string) error {
	if len(args) != 2 || args[0] == "" {
		return errors.New("want a file and a user's name; a password is never an argument")
	}
	return users.CheckName(args[1])
}

// updateUsers says when it takes the file from others, since a broker that can no longer
// read it goes on letting in the users from before.
func updateUsers(cmd *cobra.Command, path string, change func(*users.File) error) error {
	old, statErr := os.Stat(path)
	if err := users.Update(path, change); err != nil {
		return err
	}
	const othersRead = 0o004
	if statErr == nil && old.Size() > 0 && old.Mode()&othersRead != 0 {
		notef(cmd, "warning: everyone could read %s, and now only its owner can; "+
			"a broker that runs as another user sees no change until it is given the file's group and mode 0640", path)
	}
	return nil
}

func newUserAddCommand() *cobra.Command {
	var readOnly, replace bool
	cmd := &cobra.Command{
		Use:   "add FILE NAME",
		Short: "Add a user, or change one's password",
		Long: `Add a user to the file, which is created if need be. The password is asked for on the
terminal, or else is the one line of standard input.

A read-only user may consume, describe, join groups and commit offsets.`,
		Example: `  strake user add users ann
  strake user add users ann --replace --read-only < ann.password`,
		Args: fileAndName,
		RunE: func(cmd *cobra.Command, args []string) error {
			password, err := askPassword(cmd)
			if err != nil {
				return err
			}
			if password != strings.TrimSpace(password) {
				notef(cmd, "warning: the password begins or ends with a space, which is part of it")
			}
			user, err := users.New(args[1], password, readOnly)
			if err != nil {
				return err
			}
			return updateUsers(cmd, args[0], func(file *users.File) error {
				old, taken := file.Find(user.Name)
				if taken && !replace {
					return advised{fmt.Errorf("user %q exists", user.Name), "Add --replace to give it this password."}
				}
				if taken && !cmd.Flags().Changed("read-only") {
					user.ReadOnly = old.ReadOnly
				}
				file.Put(user)
				return nil
			})
		},
	}
	cmd.Flags().BoolVar(&readOnly, "read-only", false, "keep the user from producing, creating topics and administering")
	cmd.Flags().BoolVar(&replace, "replace", false, "change a user that exists; its rights stay unless --read-only or --read-only=false is given")
	return cmd
}

func newUserRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "remove FILE NAME",
		Short:   "Remove a user",
		Long:    "Remove a user from the file. A running broker closes the user's connections.",
		Example: "  strake user remove users ann",
		Args:    fileAndName,
		RunE: func(cmd *cobra.Command, args []string) error {
			return updateUsers(cmd, args[0], func(file *users.File) error {
				if !file.Remove(args[1]) {
					return fmt.Errorf("there is no user %q in %s", args[1], args[0])
				}
				return nil
			})
		},
	}
}

func newUserListCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list FILE",
		Short:   "List the users and their rights",
		Long:    "List the users in the file by name, each with its rights: read-write or read-only.",
		Example: "  strake user list users",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := users.Read(args[0])
			if err != nil {
				return err
			}
			if asJSON {
				return printUsersJSON(cmd, file.Users())
			}
			table := newTable(cmd.OutOrStdout())
			fmt.Fprintln(table, "USER\tRIGHTS")
			for _, user := range file.Users() {
				fmt.Fprintf(table, "%s\t%s\n", user.Name, user.Rights())
			}
			return table.Flush()
		},
	}
	addJSONFlag(cmd, &asJSON)
	return cmd
}

func printUsersJSON(cmd *cobra.Command, all []users.User) error {
	out := json.NewEncoder(cmd.OutOrStdout())
	for _, user := range all {
		if err := out.Encode(map[string]any{"name": user.Name, "read_only": user.ReadOnly}); err != nil {
			return err
		}
	}
	return nil
}
