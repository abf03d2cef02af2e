//! What `-h` shows of each command: the flags that most people need, and examples. `--help` has every flag.

use clap::{Arg, Command};

struct ShortHelp {
    command: &'static str,
    /// The names of the flags that `-h` shows, separated by spaces.
    flags: &'static str,
    examples: &'static [&'static str],
}

const SHORT_HELPS: &[ShortHelp] = &[
    ShortHelp {
        command: "run",
        flags: "var var-file dry-run zero-downtime on-failure min-healthy-time healthy-deadline steps before-release \
                redeploy timeout image",
        examples: &[
            "web.nomad.hcl --var version=2",
            "web.nomad.hcl --zero-downtime --on-failure revert",
            "swarm:web --image web:2",
        ],
    },
    ShortHelp {
        command: "apply",
        flags: "var var-file only dry-run redeploy zero-downtime timeout",
        examples: &["shop.toml --dry-run", "shop.toml --var version=2"],
    },
    ShortHelp {
        command: "rollback",
        flags: "to dry-run restore-counts zero-downtime reason timeout",
        examples: &["web", "web --to 4"],
    },
    ShortHelp {
        command: "restart",
        flags: "group task wanted dry-run zero-downtime timeout",
        examples: &["web --zero-downtime", "web --wanted"],
    },
    ShortHelp {
        command: "drain",
        flags: "node-class node-pool dry-run zero-downtime on-drained force-job rebalance timeout",
        examples: &["node-a --dry-run", "--node-class web --zero-downtime"],
    },
    ShortHelp {
        command: "rebalance",
        flags: "all by dry-run timeout",
        examples: &["web", "--all --dry-run"],
    },
    ShortHelp {
        command: "gate",
        flags: "on-failure min-healthy-time healthy-deadline ignore-check take-over timeout",
        examples: &["web", "web --take-over --healthy-deadline 15m", "k8s:default/deployment/web"],
    },
    ShortHelp {
        command: "wait",
        flags: "version min-healthy-time healthy-deadline timeout",
        examples: &["web --version 7", "k8s:default/deployment/web"],
    },
    ShortHelp { command: "status", flags: "watch history output", examples: &["", "web --watch"] },
    ShortHelp {
        command: "approve",
        flags: "reason",
        examples: &["web --reason 'Consul is down, and this is the fix'"],
    },
    ShortHelp { command: "reject", flags: "reason", examples: &["web 3f2a91c0 --reason 'wrong build'"] },
    ShortHelp { command: "pause", flags: "reason", examples: &["web"] },
    ShortHelp { command: "resume", flags: "wait reason timeout", examples: &["web"] },
    ShortHelp { command: "promote", flags: "wait reason timeout", examples: &["web --wait"] },
    ShortHelp { command: "abort", flags: "revert wait reason timeout", examples: &["web --revert"] },
    ShortHelp {
        command: "freeze",
        flags: "all reason until",
        examples: &["web --reason 'incident 412' --until 4h"],
    },
    ShortHelp { command: "unfreeze", flags: "all", examples: &["web"] },
    ShortHelp {
        command: "supervise",
        flags: "config adopt dry-run platform namespace job listen api-token-file notify-slack watch",
        examples: &["--dry-run", "--adopt 'shop-*'", "--platform kubernetes"],
    },
    ShortHelp { command: "audit", flags: "fix dry-run platform output", examples: &["", "--fix"] },
    ShortHelp { command: "lint", flags: "all var var-file output", examples: &["web.nomad.hcl", "--all"] },
    ShortHelp {
        command: "doctor",
        flags: "var var-file",
        examples: &["web.nomad.hcl", "k8s:default/deployment/web"],
    },
];

pub fn with_short_help(root: Command) -> Command {
    SHORT_HELPS.iter().fold(root, |root, help| root.mut_subcommand(help.command, |it| help.apply(it)))
}

impl ShortHelp {
    fn apply(&self, command: Command) -> Command {
        let name = self.command;
        let line = |example: &&str| format!("  sluicegate {name} {example}").trim_end().to_owned() + "\n";
        let examples = format!("Examples:\n{}", String::from_iter(self.examples.iter().map(line)));
        let is_rare =
            |flag: &Arg| flag.get_long().is_some_and(|long| self.flags.split(' ').all(|it| it != long));
        command
            .mut_args(|flag| if is_rare(&flag) { flag.hide_short_help(true) } else { flag })
            .after_help(format!(
                "{examples}\n`sluicegate {name} --help` has every flag, including addresses and tokens."
            ))
            .after_long_help(examples)
    }
}

#[test]
fn every_flag_of_a_short_help_exists_and_every_example_is_understood() {
    use clap::CommandFactory;
    let root = super::Cli::command();
    for ShortHelp { command, flags, examples } in SHORT_HELPS {
        let known =
            Vec::from_iter(root.find_subcommand(command).unwrap().get_arguments().filter_map(Arg::get_long));
        flags.split(' ').for_each(|flag| assert!(known.contains(&flag), "{command} has no --{flag}"));
        for example in *examples {
            let words = shell_words::split(&format!("sluicegate {command} {example}")).unwrap();
            root.clone().try_get_matches_from(words).unwrap();
        }
    }
}
