//! A flag and a `SLUICEGATE_*` variable for each setting.

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use crate::rollout::{SETTINGS, Settings};

pub struct SettingFlags(pub Settings);

impl Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        command.args(SETTINGS.iter().map(|setting| {
            // An empty variable counts as unset.
            let parser = |text: &str| {
                if text.is_empty() { Ok(()) } else { setting.check(text) }.map(|()| text.to_owned())
            };
            let flag = Arg::new(setting.name)
                .long(setting.name.replace('_', "-"))
                .env(format!("SLUICEGATE_{}", setting.name.to_uppercase()))
                .help(setting.help)
                .help_heading("Gate")
                .value_parser(parser);
            match setting.value_name {
                Some(name) => flag.value_name(name),
                None => {
                    flag.value_name("BOOL").num_args(0..=1).require_equals(true).default_missing_value("true")
                }
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = SETTINGS.iter().filter_map(|setting| {
            let text = matches.get_one::<String>(setting.name).filter(|text| !text.is_empty())?;
            Some((setting.name.into(), text.clone()))
        });
        Ok(Self(Settings(given.collect())))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = Self::from_arg_matches(matches)?.0.over(self.0.clone());
        Ok(())
    }
}
