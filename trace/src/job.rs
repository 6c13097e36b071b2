//! Which job a process belongs to, worked out the same way on every host without a message.

use std::fs;

/// What a launcher told one of its processes.
#[derive(Debug, PartialEq, Eq)]
pub struct Launch {
    /// The same in all processes of a job. It is a digest, since launchers' ids double as secrets.
    pub job: String,
    pub rank: Option<u32>,
    pub size: Option<u32>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn number(names: &[&str]) -> Option<u32> {
    names.iter().find_map(|name| variable(name)?.parse().ok())
}

/// The values of those `names` that are set, provided that the first one is.
fn values(names: &[&str]) -> Option<String> {
    variable(names[0])?;
    Some(names.iter().filter_map(|name| variable(name)).collect::<Vec<_>>().join(" "))
}

impl Launch {
    /// `None` if no launcher started this process or an ancestor. The order is that in which
    /// launchers run inside each other's jobs, innermost first.
    pub fn of_this_process() -> Option<Self> {
        [
            Self::torchrun,
            Self::open_mpi,
            Self::hydra,
            Self::flux,
            Self::alps,
            Self::pals,
            Self::slurm,
            Self::pmix,
        ]
        .iter()
        .find_map(|launch| launch())
    }

    fn new(key: &str, rank: &[&str], size: &[&str]) -> Self {
        Self { job: digest(key), rank: number(rank), size: number(size) }
    }

    fn torchrun() -> Option<Self> {
        let mut key = values(&[
            "TORCHELASTIC_RUN_ID",
            "TORCHELASTIC_RESTART_COUNT",
            "MASTER_ADDR",
            "MASTER_PORT",
        ])?;
        // Those may be the same in every run. A host's agent has a random directory too.
        if variable("LOCAL_WORLD_SIZE") == variable("WORLD_SIZE") {
            let file = variable("TORCHELASTIC_ERROR_FILE").unwrap_or_default();
            key += file.split("/attempt_").next().unwrap_or_default();
        }
        Some(Self::new(&key, &["RANK"], &["WORLD_SIZE"]))
    }

    fn open_mpi() -> Option<Self> {
        // The job id of Open MPI 4 is a 16-bit hash, so its random transport key is added.
        let key = values(&[
            "OMPI_COMM_WORLD_SIZE",
            "PMIX_NAMESPACE",
            "OMPI_MCA_ess_base_jobid",
            "OMPI_MCA_orte_ess_jobid",
            "OMPI_MCA_orte_precondition_transports",
        ])?;
        Some(Self::new(&key, &["OMPI_COMM_WORLD_RANK"], &["OMPI_COMM_WORLD_SIZE"]))
    }

    fn hydra() -> Option<Self> {
        variable("MPI_LOCALRANKID")?;
        let key = values(&["I_MPI_HYDRA_UUID"])
            .or_else(hydra_control_port)
            .or_else(|| values(&["PMI_SIZE"]))?;
        Some(Self::new(&key, &["PMI_RANK", "PMI_ID", "PMIX_RANK"], &["PMI_SIZE"]))
    }

    fn flux() -> Option<Self> {
        variable("FLUX_TASK_RANK")?;
        let key = values(&["FLUX_JOB_ID", "FLUX_KVS_NAMESPACE"])?;
        Some(Self::new(&key, &["FLUX_TASK_RANK"], &["FLUX_JOB_SIZE"]))
    }

    fn alps() -> Option<Self> {
        variable("ALPS_APP_PE")?;
        Some(Self::new(&values(&["ALPS_APP_ID"])?, &["ALPS_APP_PE"], &[]))
    }

    fn pals() -> Option<Self> {
        variable("PALS_RANKID")?;
        Some(Self::new(&values(&["PALS_APID"])?, &["PALS_RANKID"], &["PMI_SIZE"]))
    }

    fn slurm() -> Option<Self> {
        let key = values(&["SLURM_STEP_ID", "SLURM_JOB_ID", "SLURM_CLUSTER_NAME"])?;
        Some(Self::new(&key, &["SLURM_PROCID"], &["SLURM_STEP_NUM_TASKS"]))
    }

    fn pmix() -> Option<Self> {
        Some(Self::new(&values(&["PMIX_NAMESPACE"])?, &["PMIX_RANK"], &["PMI_SIZE"]))
    }
}

/// How many ranks the launcher says that it starts on this host, or at most on any.
pub fn local_size() -> Option<u32> {
    // Slurm's list looks like `128(x3),64`.
    let slurm = || {
        let list = variable("SLURM_STEP_TASKS_PER_NODE")?;
        list.split(',').filter_map(|item| item.split('(').next()?.parse().ok()).max()
    };
    number(&["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE"])
        .or_else(slurm)
        .or_else(|| number(&["SLURM_NTASKS_PER_NODE"]))
}

/// Hydra gives a job no id, but each host's proxy is told where `mpirun` listens.
fn hydra_control_port() -> Option<String> {
    let parent = |pid: &u32| {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent).take(32).find_map(
        |pid| {
            let command = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
            let command = String::from_utf8_lossy(&command);
            let option = |name| command.split('\0').skip_while(|word| *word != name).nth(1);
            Some(format!("{} {}", option("--control-port")?, option("--pgid").unwrap_or_default()))
        },
    )
}

/// Eight hexadecimal digits that are the same for the same text in every build (FNV-1a).
pub fn digest(text: &str) -> String {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = text.bytes().fold(0xcbf2_9ce4_8422_2325, step);
    format!("{:08x}", (hash ^ hash >> 32) as u32)
}
