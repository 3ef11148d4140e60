//! Rations guesses at passwords.
//!
//! Whoever can learn that a password is right can go on guessing, so once the allowance is spent even the right one
//! must be refused. To harm as few as possible, allowances are by address *and* name, the same wrong password counts
//! once however often it comes, and nothing is held against secrets and certificates, which cannot be guessed. A larger
//! allowance for the whole address stops the trying of many names, and spares those that have logged in from there.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::LoginError;
use super::credential::Fingerprint;
use super::limits::{ADDRESS_FAILURES, NAME_FAILURES, REMEMBERED_CLIENTS, Rate};

/// One name at one address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Client {
    address: IpAddr,
    name_hash: u64,
}

pub(super) struct Throttle {
    names: RandomState,
    ledger: Mutex<Ledger>,
}

struct Ledger {
    clients: LruCache<Client, History>,
    addresses: LruCache<IpAddr, Allowance>,
}

#[derive(Default)]
struct History {
    guesses: Allowance,
    /// Decides only how a failure is answered and whether it is logged.
    failures: Allowance,
    /// The latest guesses that were paid for, and whether each has proved wrong yet.
    tried: Vec<(Fingerprint, bool)>,
    has_succeeded: bool,
}

/// The time at which it will be whole again.
#[derive(Default)]
struct Allowance(Option<Instant>);

impl Allowance {
    fn is_spent(&self, rate: Rate) -> bool {
        self.0.is_some_and(|whole| whole > Instant::now() + rate.interval * (rate.burst - 1))
    }

    fn spend(&mut self, rate: Rate) {
        self.0 = self.0.max(Some(Instant::now())).map(|whole| whole + rate.interval);
    }

    fn refund(&mut self, rate: Rate) {
        self.0 = self.0.and_then(|whole| whole.checked_sub(rate.interval));
    }
}

impl Throttle {
    pub(super) fn new() -> Self {
        let ledger = Ledger {
            clients: LruCache::sparse(REMEMBERED_CLIENTS),
            addresses: LruCache::sparse(REMEMBERED_CLIENTS),
        };
        Self { names: RandomState::new(), ledger: Mutex::new(ledger) }
    }

    pub(super) fn client(&self, address: IpAddr, name: &str) -> Client {
        let address = match address.to_canonical() {
            // One host commonly has a whole /64.
            IpAddr::V6(address) if !address.is_loopback() => {
                Ipv6Addr::from(address.to_bits() >> 64 << 64).into()
            }
            address => address,
        };
        Client { address, name_hash: self.names.hash_one(name) }
    }

    /// Lets a password be tried. Unless it `is_known_right`, it is paid for now, since guesses may come side by side,
    /// and [`Throttle::settle`] follows. Many requests with one password pay once.
    pub(super) fn admit(
        &self,
        client: Client,
        guess: Fingerprint,
        is_known_right: bool,
    ) -> Result<(), LoginError> {
        let mut ledger = self.ledger.lock();
        let tried =
            ledger.clients.get(&client).and_then(|history| history.tried.iter().find(|it| it.0 == guess));
        let is_paid = match tried {
            Some((_, true)) => return Err(ledger.refuse(client)),
            pending => pending.is_some(),
        };
        ledger.check(client, is_paid)?;
        let history = ledger.history(client);
        if is_known_right {
            history.succeed(Some(guess));
        } else if !is_paid {
            history.guesses.spend(NAME_FAILURES);
            if history.tried.len() == NAME_FAILURES.burst as usize {
                history.tried.remove(0);
            }
            history.tried.push((guess, false));
        }
        Ok(())
    }

    /// Takes the outcome of an admitted password.
    pub(super) fn settle(
        &self,
        client: Client,
        guess: Fingerprint,
        is_right: bool,
    ) -> Result<(), LoginError> {
        let mut ledger = self.ledger.lock();
        let history = ledger.history(client);
        if is_right {
            history.succeed(Some(guess));
            return Ok(());
        }
        history.tried.iter_mut().filter(|tried| tried.0 == guess).for_each(|tried| tried.1 = true);
        Err(ledger.refuse_guess(client))
    }

    /// Admits and settles a guess that is judged at once, and cannot be told from earlier ones.
    pub(super) fn judge(&self, client: Client, is_right: bool) -> Result<(), LoginError> {
        let mut ledger = self.ledger.lock();
        ledger.check(client, false)?;
        let history = ledger.history(client);
        if is_right {
            history.succeed(None);
            return Ok(());
        }
        history.guesses.spend(NAME_FAILURES);
        Err(ledger.refuse_guess(client))
    }

    /// Takes a failure that is no guess at a password.
    pub(super) fn refuse(&self, address: IpAddr) -> LoginError {
        let client = self.client(address, "");
        self.ledger.lock().refuse(client)
    }
}

impl Ledger {
    fn history(&mut self, client: Client) -> &mut History {
        self.clients.get_or_insert_mut(client, History::default)
    }

    /// It adds no entry, so that refused clients cannot push their own history out.
    fn check(&mut self, client: Client, is_paid: bool) -> Result<(), LoginError> {
        let history = self.clients.get(&client);
        let is_name_spent =
            !is_paid && history.is_some_and(|history| history.guesses.is_spent(NAME_FAILURES));
        let is_address_spent = !history.is_some_and(|history| history.has_succeeded)
            && self.addresses.get(&client.address).is_some_and(|it| it.is_spent(ADDRESS_FAILURES));
        if is_name_spent || is_address_spent { Err(LoginError::TooManyAttempts) } else { Ok(()) }
    }

    fn refuse_guess(&mut self, client: Client) -> LoginError {
        self.addresses.get_or_insert_mut(client.address, Allowance::default).spend(ADDRESS_FAILURES);
        self.refuse(client)
    }

    fn refuse(&mut self, client: Client) -> LoginError {
        let failures = &mut self.history(client).failures;
        if failures.is_spent(NAME_FAILURES) {
            return LoginError::TooManyAttempts;
        }
        failures.spend(NAME_FAILURES);
        LoginError::Failed
    }
}

impl History {
    fn succeed(&mut self, guess: Option<Fingerprint>) {
        self.has_succeeded = true;
        if let Some(index) = self.tried.iter().position(|tried| Some(tried.0) == guess) {
            self.tried.remove(index);
            self.guesses.refund(NAME_FAILURES);
        }
    }
}

#[cfg(test)]
mod tests {
    use LoginError::{Failed, TooManyAttempts};

    use super::*;

    const RIGHT: Fingerprint = Fingerprint::MAX;

    impl Throttle {
        fn try_password(&self, address: &str, name: &str, guess: Fingerprint) -> Result<(), LoginError> {
            let client = self.client(address.parse().unwrap(), name);
            self.admit(client, guess, false)?;
            self.settle(client, guess, guess == RIGHT)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn guessing_locks_one_name_at_one_address_for_a_while() {
        let throttle = Throttle::new();
        (0..10).for_each(|guess| assert_eq!(throttle.try_password("10.0.0.1", "admin", guess), Err(Failed)));

        assert_eq!(throttle.try_password("10.0.0.1", "admin", RIGHT), Err(TooManyAttempts));
        assert_eq!(throttle.try_password("::ffff:10.0.0.1", "admin", RIGHT), Err(TooManyAttempts));
        (10..1000).for_each(|guess| assert!(throttle.try_password("10.0.0.1", "admin", guess).is_err()));
        assert_eq!(throttle.try_password("10.0.0.1", "billing", RIGHT), Ok(()));
        assert_eq!(throttle.try_password("10.0.0.2", "admin", RIGHT), Ok(()));
        tokio::time::advance(NAME_FAILURES.interval).await;
        (0..3).for_each(|_| assert_eq!(throttle.try_password("10.0.0.1", "admin", RIGHT), Ok(())));
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_repeats_an_old_password_locks_nobody_out() {
        let throttle = Throttle::new();
        (0..1000).for_each(|_| assert!(throttle.try_password("10.0.0.1", "billing", 7).is_err()));

        assert_eq!(throttle.try_password("10.0.0.1", "billing", 7), Err(TooManyAttempts));
        assert_eq!(throttle.try_password("10.0.0.1", "billing", RIGHT), Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn guesses_side_by_side_are_counted_before_they_are_judged() {
        let throttle = Throttle::new();
        let client = throttle.client("10.0.0.1".parse().unwrap(), "admin");
        (0..100).for_each(|_| assert_eq!(throttle.admit(client, 0, false), Ok(())));
        (1..10).for_each(|guess| assert_eq!(throttle.admit(client, guess, false), Ok(())));

        assert_eq!(throttle.admit(client, RIGHT, true), Err(TooManyAttempts));
    }

    #[tokio::test(start_paused = true)]
    async fn trying_many_names_locks_the_network_for_all_but_those_known_there() {
        let throttle = Throttle::new();
        throttle.try_password("fd00::1", "billing", RIGHT).unwrap();
        (0..100).for_each(|host| {
            assert!(throttle.try_password(&format!("fd00::{host}"), &host.to_string(), 0).is_err())
        });

        assert_eq!(throttle.try_password("fd00::1", "admin", RIGHT), Err(TooManyAttempts));
        assert_eq!(throttle.try_password("fd00::1", "billing", RIGHT), Ok(()));
        assert_eq!(throttle.try_password("fd00:0:0:1::1", "admin", RIGHT), Ok(()));
    }

    #[test]
    fn failures_from_any_number_of_addresses_take_bounded_memory() {
        let throttle = Throttle::new();
        for address in 0..REMEMBERED_CLIENTS.get() as u32 + 100 {
            let _ = throttle.judge(throttle.client(address.to_be_bytes().into(), "admin"), false);
        }
        let ledger = throttle.ledger.lock();
        assert_eq!([ledger.clients.len(), ledger.addresses.len()], [REMEMBERED_CLIENTS.get(); 2]);
    }
}
