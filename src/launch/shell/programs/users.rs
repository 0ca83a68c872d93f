//! Becoming another user, which changes variables too: su and runuser, sudo, gosu, setpriv, and sshd.

use crate::base::path;
use crate::base::pattern::Glob;
use crate::launch::programs::PROGRAMS;
use crate::launch::shell::Shell;
use crate::launch::shell::escapes::backslashed;
use crate::launch::shell::options::{Options, parse};
use crate::launch::shell::pattern::Pattern;
use crate::launch::shell::state::{State, States, Status};
use crate::launch::shell::step::Step;
use crate::launch::shell::text::{is_known, unknown};
use crate::launch::shell::variables::{Variable, Variables};
use crate::loader::DEFAULT_PATH;
use crate::rootfs::User;

const SU: &str = "lmpPfc:s:u:g:G:w: login=l preserve-environment=p command=c session-command=c shell=s user=u group=g \
    supp-group=G whitelist-environment=w pty=P";
const SUDO: &str =
    "+EHisnSbkPAu:g:p:C:D: preserve-env=E set-home=H login=i shell=s non-interactive=n user=u group=g chdir=D";
const SSH_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

impl Shell<'_> {
    pub(super) fn as_other_user(&mut self, state: State, name: &str, words: &[String]) -> States {
        let arguments = &words[1..];
        self.exec_prepared(state, |step| {
            let command = match name {
                "su" | "runuser" => parse(SU, arguments).and_then(|options| step.su(name, &options)),
                "sudo" => parse(SUDO, arguments).and_then(|options| step.sudo(&options)),
                "setpriv" => step.setpriv(arguments),
                _ => arguments.split_first().map(|(user, command)| {
                    step.become_user(user);
                    step.set_account_variables(&["HOME"]);
                    command.to_vec()
                }),
            };
            command.ok_or(()).or_else(|()| {
                step.taint(&format!("runs {name} in a way that imglint does not follow"));
                step.command_among(arguments).map(|start| arguments[start..].to_vec()).ok_or(Status::Unknown)
            })
        })
    }
}

impl Step<'_, '_> {
    /// A user whom a script has only just added owns nothing in the image.
    fn become_user(&mut self, spec: &str) {
        let found = self.with_files(|files| User::resolve(spec, &files.with_user(User::root()))).flatten();
        self.state.process_mut().user = found.filter(|_| is_known(spec)).unwrap_or_else(User::stranger);
    }

    fn set_account_variables(&mut self, names: &[&str]) {
        let user = self.state.process.user.clone();
        for name in names {
            let value = match *name {
                "HOME" => user.home.clone().or_else(|| Some("/".into())),
                "SHELL" => Some(user.login_shell().to_owned()),
                _ => user.name.clone(),
            };
            self.export(name, &value.unwrap_or_else(unknown));
        }
    }

    fn go_home(&mut self) {
        if let Some(home) = self.state.process.user.home.clone().filter(|home| self.test_file("-d", home)) {
            self.state.process_mut().folder = home;
        }
    }

    /// util-linux's `su-common.c`.
    fn su(&mut self, program: &str, options: &Options) -> Option<Vec<String>> {
        // Anyone else is asked for a password.
        (self.state.process.user.uid == 0).then_some(())?;
        let has_hyphen = options.operands.first().is_some_and(|word| word == "-");
        let is_login = has_hyphen || options.has('l');
        let operands = &options.operands[has_hyphen.into()..];
        let (user, rest) = match options.value('u') {
            Some(user) => (user, operands),
            None => operands.split_first().map_or(("root", operands), |(user, rest)| (user.as_str(), rest)),
        };
        let preserves = !is_login && (options.has('m') || options.has('p'));
        let inherited = self.state.variables.guess("SHELL").filter(|_| preserves).map(str::to_owned);
        self.become_user(user);
        let account = self.state.process.user.clone();
        if is_login {
            let kept: Vec<&str> = options.values('w').flat_map(|list| list.split(',')).chain(["TERM"]).collect();
            self.state.variables = self.state.variables.only(|name| kept.contains(&name));
            self.export("PATH", if account.uid == 0 { DEFAULT_PATH } else { SSH_PATH });
            self.go_home();
        }
        if !preserves {
            let names = if is_login || account.uid != 0 {
                &["HOME", "SHELL", "USER", "LOGNAME"][..]
            } else {
                &["HOME", "SHELL"]
            };
            self.set_account_variables(names);
        }
        self.open_pam_session(&format!("{program}{}", if is_login { "-l" } else { "" }), false);
        if options.has('u') {
            return Some(rest.to_vec());
        }
        let shell =
            options.value('s').map(str::to_owned).or(inherited).unwrap_or_else(|| account.login_shell().to_owned());
        let flags =
            is_login.then_some("-l").into_iter().chain(options.value('c').into_iter().flat_map(|text| ["-c", text]));
        Some([shell].into_iter().chain(flags.map(str::to_owned)).chain(rest.iter().cloned()).collect())
    }

    /// sudo's `plugins/sudoers/env.c`. The policy is taken to allow the command, since no job starts otherwise.
    fn sudo(&mut self, options: &Options) -> Option<Vec<String>> {
        let defaults = self.sudo_defaults()?;
        let setting =
            |name: &str| defaults.iter().rev().find_map(|it| it.strip_prefix(name)?.trim_start().strip_prefix('='));
        let listed = |list: &str| list.trim_matches([' ', '"']).split([' ', ',']).map(Pattern::of).collect::<Vec<_>>();
        let keeps = defaults
            .iter()
            .filter_map(|it| it.strip_prefix("env_keep")?.split_once('='))
            .flat_map(|(_, list)| listed(list));
        let keeps: Vec<Pattern> = keeps.chain(options.values('E').flat_map(listed)).collect();
        let resets = defaults.iter().rfind(|it| it.ends_with("env_reset")).is_none_or(|it| !it.starts_with('!'));
        let preserves = !options.has('i') && (options.value('E') == Some("") || !resets);
        // The loader drops its own variables from a program that changes the user.
        let is_setuid = self.state.process.user.uid != 0;
        let dropped = |name: &str| match preserves {
            _ if is_setuid && name.starts_with("LD_") => true,
            true => Glob::any(&PROGRAMS.sudo.deletes, name),
            false => {
                !Glob::any(&PROGRAMS.sudo.keeps, name) && !keeps.iter().any(|kept| kept.matches(name) == Some(true))
            }
        };
        if preserves {
            let names: Vec<String> =
                self.state.variables.names().filter(|name| dropped(name)).map(str::to_owned).collect();
            names.iter().for_each(|name| self.state.variables.put(name, Variable::default()));
        } else {
            self.state.variables = self.state.variables.only(|name| !dropped(name));
        }
        let caller_shell = self.state.variables.guess("SHELL").map(str::to_owned);
        self.become_user(options.value('u').unwrap_or("root").trim_start_matches('#'));
        self.set_account_variables(if preserves && !options.has('H') {
            &["USER", "LOGNAME"]
        } else {
            &["USER", "LOGNAME", "HOME"]
        });
        setting("secure_path").into_iter().for_each(|list| self.export("PATH", list.trim_matches([' ', '"'])));
        self.open_pam_session(if options.has('i') { "sudo-i" } else { "sudo" }, preserves);
        let command = self.take_settings(&options.operands);
        if !options.has('i') && !options.has('s') {
            return Some(command.to_vec());
        }
        let own_shell = self.state.process.user.login_shell().to_owned();
        let mut words = vec![caller_shell.filter(|_| !options.has('i')).unwrap_or(own_shell)];
        if options.has('i') {
            self.go_home();
            words.push("-l".into());
        }
        // It escapes all but the dollar sign.
        let text: Vec<String> = command.iter().map(|word| backslashed(word).replace("\\$", "$")).collect();
        words.extend((!text.is_empty()).then(|| ["-c".to_owned(), text.join(" ")]).into_iter().flatten());
        Some(words)
    }

    /// Each setting of the `Defaults` lines. `None` if some hold only for certain users or commands, and may matter.
    fn sudo_defaults(&mut self) -> Option<Vec<String>> {
        let more = self.list("/etc/sudoers.d")?.into_iter().filter(|name| !name.contains('.') && !name.ends_with('~'));
        let mut settings = Vec::new();
        for file in ["/etc/sudoers".to_owned()].into_iter().chain(more.map(|name| path::join("/etc/sudoers.d", &name)))
        {
            let files = self.state.world.disk.files.clone();
            let (text, doubts) = files.doubts.during(|| files.text(&file).unwrap_or_default());
            doubts.is_empty().then_some(())?;
            for line in text.replace("\\\n", "").lines().filter_map(|line| line.trim().strip_prefix("Defaults")) {
                (line.starts_with([' ', '\t']) || !line.contains("env_")).then_some(())?;
                (!["env_delete", "env_file", "-="].iter().any(|sign| line.contains(sign))).then_some(())?;
                settings.extend(line.split(',').map(|setting| setting.trim().to_owned()));
            }
        }
        Some(settings)
    }

    fn setpriv(&mut self, arguments: &[String]) -> Option<Vec<String>> {
        let start = self.command_among(arguments)?;
        let options = arguments[..start].join(" ").replace('=', " ");
        let mut after_flag = options.split(' ').skip_while(|word| !["--reuid", "--euid"].contains(word));
        after_flag.nth(1).into_iter().for_each(|user| self.become_user(user));
        if options.contains("--reset-env") {
            self.state.variables = self.state.variables.only(|name| name == "TERM");
            self.set_account_variables(&["HOME", "SHELL", "USER", "LOGNAME"]);
            self.export("PATH", if self.state.process.user.uid == 0 { DEFAULT_PATH } else { SSH_PATH });
        }
        Some(arguments[start..].to_vec())
    }

    /// OpenSSH's `do_setup_env`. Nothing of sshd's own variables is left. Returns the user's shell.
    pub fn open_ssh_session(&mut self) -> String {
        self.state.variables = Variables::default();
        let config = self.sshd_config();
        let setting = |name: &str| {
            config.as_ref()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
        };
        self.set_account_variables(&["USER", "LOGNAME", "HOME", "SHELL"]);
        self.export("PATH", if self.state.process.user.uid == 0 { DEFAULT_PATH } else { SSH_PATH });
        self.go_home();
        if let Some(home) =
            self.state.process.user.home.clone().filter(|_| setting("PermitUserEnvironment") == Some("yes"))
        {
            for line in self.settings_file(&path::join(&home, ".ssh/environment")).unwrap_or_default().lines() {
                line.trim_start()
                    .split_once('=')
                    .filter(|(name, _)| !name.starts_with('#'))
                    .into_iter()
                    .for_each(|(name, value)| self.export(name, value));
            }
        }
        // Only root can use PAM. An image with no config of its own is taken to get a distribution's.
        match setting("UsePAM") {
            _ if config.is_none() => self.read_environment_file("/etc/environment", false),
            Some("yes") => self.open_pam_session("sshd", false),
            _ => {}
        }
        for pair in setting("SetEnv").and_then(shlex::split).unwrap_or_default() {
            pair.split_once('=').into_iter().for_each(|(name, value)| self.export(name, value));
        }
        self.export("SSH_CLIENT", &format!("{0} {0} 22", unknown()));
        self.export("SSH_CONNECTION", &format!("{0} {0} {0} 22", unknown()));
        self.state.process.user.login_shell().to_owned()
    }

    /// Keywords and their values, up to the first `Match`. Of several for one keyword, the first counts.
    fn sshd_config(&mut self) -> Option<Vec<(String, String)>> {
        let lines = |text: &str| -> Vec<(String, String)> {
            let pairs = text.lines().filter_map(|line| line.trim().split_once([' ', '\t', '=']));
            let owned = pairs.map(|(key, value)| (key.to_owned(), value.trim().to_owned()));
            owned.take_while(|(key, _)| !key.eq_ignore_ascii_case("Match")).collect()
        };
        let mut config = Vec::new();
        for (key, value) in lines(&self.settings_file("/etc/ssh/sshd_config")?) {
            if !key.eq_ignore_ascii_case("Include") {
                config.push((key, value));
                continue;
            }
            let pattern = if value.starts_with('/') { value } else { path::join("/etc/ssh", &value) };
            for file in self.with_files(|files| files.glob(&pattern)).unwrap_or_else(|| vec![unknown()]) {
                config.extend(lines(&self.settings_file(&file).unwrap_or_default()));
            }
        }
        Some(config)
    }
}
