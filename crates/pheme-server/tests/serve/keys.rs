use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::support::{Home, files};

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn each_store_gets_a_private_key_outside_its_folder() {
    let home = Home::new();
    let [first, second] =
        ["--name a", "--name b"].map(|flags| PathBuf::from(home.start(flags).reported("key")));

    assert!(first.starts_with(home.path("")) && first.parent().unwrap().ends_with("pheme/keys"));
    assert_eq!((mode(&first), mode(first.parent().unwrap())), (0o600, 0o700));
    assert_ne!(fs::read(first).unwrap(), fs::read(second).unwrap());
}

#[test]
fn a_store_that_was_moved_finds_its_key() {
    let home = Home::new();
    let key = home.start("").reported("key").to_owned();
    fs::rename(home.path("pheme-data"), home.path("moved")).unwrap();
    assert_eq!(home.start("--data-dir moved").reported("key"), key);
}

#[test]
fn a_named_key_file_is_created_for_a_new_store() {
    let home = Home::new();
    home.start("--key-file secrets/pheme.key").stop();
    assert_eq!(mode(&home.path("secrets/pheme.key")), 0o600);
    assert!(!home.path("config/pheme/keys").exists());
    home.start("--key-file secrets/pheme.key").stop();
}

#[test]
fn an_existing_key_file_is_used_and_left_as_it_is() {
    let home = Home::new();
    let key = "5a".repeat(32);
    home.write("key", &key);
    fs::set_permissions(home.path("key"), fs::Permissions::from_mode(0o644)).unwrap();
    assert!(home.start("--key-file key").stop().contains("every user may read the key file"));
    assert_eq!(fs::read_to_string(home.path("key")).unwrap(), key);

    home.write("copy", &key);
    home.start("--key-file copy").stop();
}

#[test]
fn a_file_that_holds_no_key_is_refused_and_left_as_it_is() {
    let home = Home::new();
    for contents in ["", "my notes"] {
        home.write("notes", contents);
        home.refusal("--key-file notes").expect(6, &["notes", "64 hexadecimal digits"]);
        assert_eq!(fs::read_to_string(home.path("notes")).unwrap(), contents);
    }
}

#[test]
fn a_missing_key_is_never_created_for_an_existing_store() {
    let home = Home::new();
    let key = home.start("").reported("key").to_owned();
    fs::remove_file(&key).unwrap();

    home.refusal("").expect(6, &[&key, "missing", "--key-file"]);
    home.refusal("--key-file typo").expect(6, &["typo", "missing"]);
    assert!(!Path::new(&key).exists() && !home.path("typo").exists());
}

#[test]
fn a_wrong_key_is_refused_and_the_store_is_not_touched() {
    let home = Home::new();
    home.start("--key-file right").kafka().metadata("orders");
    let before = files(&home.path("pheme-data"));

    home.write("wrong", &"00".repeat(32));
    home.refusal("--key-file wrong").expect(7, &["wrong", "not the key", "--key-file"]);
    assert!(files(&home.path("pheme-data")) == before);
}

#[test]
fn a_key_inside_the_data_folder_is_refused_however_it_is_spelt() {
    let home = Home::new();
    fs::create_dir(home.path("volume")).unwrap();
    symlink("volume", home.path("link")).unwrap();
    for flags in [
        "--key-file pheme-data/key",
        "--key-file absent/../pheme-data/deep/key",
        "--data-dir volume --key-file link/key",
        "--data-dir link/data --key-file ~/volume/data/key",
        // The default key's folder is below the home folder.
        "--data-dir .",
    ] {
        home.refusal(flags).expect(6, &["inside the data folder"]);
    }
    assert!(!home.path("pheme-data").exists() && files(&home.path("volume")).is_empty());

    home.start("--key-file pheme-data.key").stop();
}

#[cfg(target_os = "linux")]
#[test]
fn a_default_key_is_not_created_where_it_would_vanish_before_the_data() {
    use crate::support::Server;

    let home = Home::new();
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let command = |flags: &str| {
        let mut command = home.command(flags);
        command.env("XDG_CONFIG_HOME", memory.path().join("config"));
        command
    };

    // Inside a container the test's own folder may vanish too, and then nothing is amiss.
    let file_system = home.program("/usr/bin/stat").args(["-f", "-c", "%T", "."]).output().unwrap().stdout;
    if matches!(file_system.trim_ascii(), b"overlayfs" | b"tmpfs") {
        Server::start(&mut command("")).stop();
    } else {
        Server::refusal(&mut command("")).expect(6, &["vanish", "--key-file"]);
    }
    Server::start(&mut command("--name own-key --key-file key")).stop();
    Server::start(command("--data-dir").arg(memory.path().join("data"))).stop();
}
