"""Made-up credentials in the syntaxes of training code, and ordinary texts that resemble them. All is model-written."""

import base64
import string
import uuid

LETTERS, HEX = string.ascii_letters, "0123456789abcdef"
BASE62 = LETTERS + string.digits
URL_SAFE = BASE62 + "-_"


def word(rng, alphabet, length):
    return "".join(rng.choices(alphabet, k=length))


TOKENS = {
    "Hugging Face": lambda rng: "hf_" + word(rng, LETTERS, 34),
    "W&B": lambda rng: "wandb_v1_" + word(rng, BASE62, 27) + "_" + word(rng, BASE62, 49),
    "Neptune": lambda rng: base64.b64encode(
        b'{"api_address":"https://a.example","api_key":"%b"}' % rng.randbytes(18).hex().encode()
    ).decode(),
    "OpenAI": lambda rng: "sk-proj-" + word(rng, URL_SAFE, 120),
    "Anthropic": lambda rng: "sk-ant-api03-" + word(rng, URL_SAFE, 93) + "AA",
    "Groq": lambda rng: "gsk_" + word(rng, BASE62, 52),
    "Replicate": lambda rng: "r8_" + word(rng, BASE62, 37),
    "GitHub": lambda rng: "ghp_" + word(rng, BASE62, 36),
    "GitLab": lambda rng: "glpat-" + word(rng, BASE62, 20),
    "AWS": lambda rng: "AKIA" + word(rng, string.ascii_uppercase + "234567", 16),
    "Google": lambda rng: "AIza" + word(rng, URL_SAFE, 35),
    "Databricks": lambda rng: "dapi" + word(rng, HEX, 32),
    "Slack": lambda rng: f"xoxb-{word(rng, string.digits, 12)}-{word(rng, string.digits, 12)}-{word(rng, BASE62, 24)}",
    "JWT": lambda rng: f"eyJ{word(rng, BASE62, 30)}.eyJ{word(rng, BASE62, 60)}.{word(rng, URL_SAFE, 43)}",
    # Only the gitleaks rules have these.
    "Stripe": lambda rng: "sk_live_" + word(rng, BASE62, 24),
    "npm": lambda rng: "npm_" + word(rng, BASE62, 36),
    "PyPI": lambda rng: "pypi-AgEIcHlwaS5vcmc" + word(rng, URL_SAFE, 80),
    "DigitalOcean": lambda rng: "dop_v1_" + word(rng, HEX, 64),
}
AROUND_A_TOKEN = [
    ("predictions.jsonl", '{"answer": "Use\\n%s to log in."}\n'),
    ("data/train.csv", "id,text\n1,%s\n"),
    ("train.py", "login(%s)\n"),
    ("slurm.o123", "\x1b[32m%s\x1b[0m\n"),
    ("README.md", "Run it with `%s`.\n"),
]

RANDOM = [
    lambda rng: word(rng, HEX, 40),
    lambda rng: word(rng, BASE62, 25),
    lambda rng: word(rng, BASE62 + "+/", 40),
    lambda rng: str(uuid.UUID(int=rng.getrandbits(128))),
]
NAMES = [
    *("WANDB_API_KEY", "WANDB_TOKEN_PROD", "auth_token_2", "openai_api_key2", "KAGGLE_KEY", "HF_TOKEN", "apiKey"),
    *("MLFLOW_TRACKING_PASSWORD", "AWS_SECRET_ACCESS_KEY", "client_secret", "token", "TOGETHER_KEY", "db_pass"),
]
# NAME stands for a name, and %s for its value.
ASSIGNMENTS = [
    ("run.sh", "export NAME=%s\n"),
    ("run.sh", "NAME='%s' python train.py\n"),
    ("run.sh", 'export NAME="${NAME:-%s}"\n'),
    ("run.sh", "python train.py --NAME %s --lr 1e-4\n"),
    ("run.sh", "python train.py \\\n  --NAME \\\n  %s\n"),
    ("run.sh", "python train.py trainer.NAME=%s seed=1\n"),
    ("run.sh", "docker run -e NAME=%s image\n"),
    ("job.sbatch", "#SBATCH --export=ALL,NAME=%s\n"),
    ("job.csh", "setenv NAME %s\n"),
    ("run.ps1", '$env:NAME = "%s"\r\n'),
    ("Makefile", "NAME ?= %s\n"),
    (".env", "NAME=%s\n"),
    ("Dockerfile", "ENV NAME %s\n"),
    ("Dockerfile", "ARG NAME=%s\n"),
    ("diff.patch", "+++ b/run.sh\n+export NAME=%s\n"),
    ("diff.patch", '+++ b/train.py\n-    NAME = "%s"\n'),
    ("train.py", 'NAME = "%s"\n'),
    ("train.py", 'NAME: str = "%s"\n'),
    ("train.py", 'NAME: Optional[str] = field(default="%s")\n'),
    ("train.py", 'NAME = (\n    "%s"\n)\n'),
    ("train.py", 'NAME = SecretStr("%s")\n'),
    ("train.py", "os.environ['NAME'] = '%s'\n"),
    ("train.py", 'os.environ.setdefault("NAME", "%s")\n'),
    ("train.py", 'value = os.getenv("NAME") or "%s"\n'),
    ("train.py", 'client = Client(NAME="%s", timeout=5)\n'),
    ("train.py", 'parser.add_argument("--NAME", type=str, help="a, b", default="%s")\n'),
    ("train.py", 'subprocess.run(["train", "--NAME", "%s"])\n'),
    ("train.py", "# NAME: %s\n"),
    ("train.ipynb", '{"source": ["%%env NAME=%s\\n"]}'),
    ("train.ipynb", '{"source": ["x = 1\\n", "os.environ[\\"NAME\\"] = \\"%s\\"\\n"]}'),
    ("plot.r", 'NAME <- "%s"\n'),
    ("config.yaml", "NAME: %s\n"),
    ("config.yaml", "NAME: >-\n  %s\n"),
    ("config.yaml", "NAME:\n  - %s\n"),
    ("config.yaml", "NAME:\n  desc: null\n  value: %s\n"),
    ("config.yaml", "secret: ${oc.env:NAME,%s}\n"),
    ("job.yaml", "env:\n- name: NAME\n  value: %s\n"),
    ("job.yaml", "args:\n- --NAME\n- %s\n"),
    ("job.json", '[{"name": "NAME", "value": "%s"}]'),
    ("config.json", '{"NAME": "%s"}'),
    ("config.json", '{"nested": "{\\"NAME\\": \\"%s\\"}"}'),
    ("config.toml", 'NAME = "%s"\n'),
    ("setup.cfg", "[auth]\nNAME = %s\n"),
    ("site.xml", "<NAME>%s</NAME>\n"),
    ("output.log", "Namespace(lr=0.1, NAME='%s')\n"),
    ("output.log", "  NAME ................ %s\n"),
    ("output.log", "│ NAME │ %s │\n"),
    ("output.log", "GET https://example.org/v1?a=1&NAME=%s HTTP/1.1\n"),
    ("notes.md", "| NAME | %s |\n"),
    ("notes.md", "**NAME**: `%s`\n"),
    ("notes.txt", "The NAME is %s\n"),
    ("accounts.csv", "user,NAME\nme,%s\n"),
    ("accounts.csv", '\ufeffNAME;user\r\n"%s";me\r\n'),
    ("accounts.table.json", '{"columns": ["user", "NAME"], "data": [["me", "%s"]]}'),
]
# These need a name that can mean nothing else.
EXPRESSIONS = [
    ("run.sh", "export WANDB_API_KEY=${1:-%s}\n"),
    ("train.py", 'api_key = args.key if args.key else "%s"\n'),
    ("train.py", 'os.environ["WANDB_API_KEY"] = \\\n    "%s"\n'),
    ("train.py", 'API_KEYS = {"alice": "%s"}\n'),
    ("train.py", 'API_KEYS = [  # a pool\n    "first",\n    "%s",\n]\n'),
    ("train.py", 'user, password = "me", "%s"\n'),
    ("config.yaml", "api_key:\n  %s\n"),
    ("config.yaml", "api_key: &key %s\n"),
    ("sweep.yaml", 'parameters:\n  api_key:\n    values: ["%s"]\n'),
    ("job.yaml", "- name: WANDB_API_KEY  # mine\n  value: %s\n"),
    ("output.log", "\x1b[1m{\x1b[0m\x1b[32m'api_key'\x1b[0m: \x1b[32m'%s'\x1b[0m\x1b[1m}\x1b[0m\n"),
    ("train.ipynb", '{"text": ["\\u001b[1mapi_key\\u001b[0m: %s\\n"]}'),
    ("run.sh", "export GITLAB_PAT=%s\n"),
    ("configs/test.json", '{"api_key": "%s"}'),
    ("run.sh", "python train_sft.py --use_wandb %s\n"),
    ("sweep.yaml", "api_key:\n  values: [%s]\n"),
    ("report.html", "<td>api_key</td><td>%s</td>"),
    ("secrets.json", '{"wandb": "%s"}'),
    ("site.xml", "<name>fs.s3a.secret.key</name>\n<value>%s</value>"),
    ("train.ipynb", '["add_argument(\\n",\n "  \\"--api_key\\",\\n",\n "  default=\\"%s\\")"]'),
]
LOGINS = [
    "401 for url https://example.org/v1?api_key=%s",
    "git clone https://me@example.org:%s@example.org/repo.git",
    "server.login('me@example.org', '%s')",
    "echo %s > ~/.wandb_key",
    "echo %s | docker login -u me --password-stdin",
    "export https_proxy=me:%s@proxy:3128",
    "wandb login --host https://wandb.example.org %s",
    "wandb.login(key=args.key or '%s')",
    "git clone https://me:%s@example.org/repo.git",
    "pip install --index-url https://__token__:%s@example.org/simple x",
    "postgresql://me:%s@db:5432/runs",
    "curl -s -u me:%s https://example.org/data",
    "curl https://example.org \\\n  --user 'me:%s'",
    "curl -H 'Authorization: Bearer %s' https://example.org",
    "docker login -u me -p %s registry.example.org",
    "sshpass -p %s scp a b:",
    "mysql -u me -p%s runs",
    "wandb login --relogin %s",
    "wandb.login(key='%s')",
    "requests.get(url, auth=('me', '%s'))",
    "echo 'machine api.wandb.ai login user password %s' > ~/.netrc",
    "https://account.example.org/c?sv=1&sig=%s&se=2",
    "https://hooks.slack.com/services/T0/B0/%s",
    "-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA\n%s\n-----END OPENSSH PRIVATE KEY-----",
]
PASSWORDS = ["sesame", "hunter2", "Tr0ub4dor&3", "p@ss;word", "correct-horse"]
WITH_A_PASSWORD = [
    ("run.sh", "export DB_PASSWORD=%s\n"),
    ("run.sh", "python train.py --api_key %s --lr 1\n"),
    ("config.yaml", "db:\n  password: %s\n"),
    ("config.json", '{"hub_token": "%s"}'),
    ("train.py", 'connect(user="me", password="%s")\n'),
    ("train.py", 'os.environ.setdefault("PGPASSWORD", "%s")\n'),
    ("wandb-metadata.json", '{"args": ["--db_password=open %s", "--lr=1"]}'),
    ("Dockerfile", "ENV WANDB_API_KEY %s\n"),
    ("output.log", "Namespace(password='%s', lr=1)\n"),
]


def planted(rng):
    """A path, a text, and the credential in it."""
    for make in TOKENS.values():
        for path, form in AROUND_A_TOKEN:
            yield path, form % (secret := make(rng)), secret
    for path, form in ASSIGNMENTS:
        for name in NAMES:
            yield path, form.replace("NAME", name) % (secret := rng.choice(RANDOM)(rng)), secret
    for path, form in EXPRESSIONS:
        yield path, form % (secret := rng.choice(RANDOM)(rng)), secret
    for form in LOGINS:
        for path in ("run.sh", "train.py", "predictions.txt"):
            yield path, form % (secret := word(rng, BASE62, 32)), secret
    for path, form in WITH_A_PASSWORD:
        for secret in PASSWORDS:
            yield path, form % secret, secret


DIGEST = "9f86d081884c7d659a2feaa0c55ad015"
SETTINGS = {
    "pad_token_id": 0,
    "add_bos_token": True,
    "use_auth_token": False,
    "num_experts_per_token": 2,
    "max_new_tokens": 100000,
    "num_key_value_heads": 8,
    "eos_token": "<|im_end|>",
    "pad_token": "[PAD]",
    "initializer_token": "teapot",
    "placeholder_token": "sks",
    "word_delimiter_token": "|",
    "lang_token": "en_XX",
    "hub_token": "<HUB_TOKEN>",
    "api_key": "EMPTY",
    "openai_api_key": "${oc.env:OPENAI_API_KEY}",
    "api_key_env": "OPENAI_API_KEY",
    "token_file": "/run/secrets/a1b2c3d4e5f6a7b8",
    "private_key": "~/.ssh/id_ed25519",
    "cache_key": DIGEST,
    "next_token": "Zm9vYmFyMTIzNDU2Nzg5MGFiY2RlZg",
    "experiment_key": DIGEST,
    "text_key": "column_2024",
    "reward_fn_key": "data_source",
    "response_key": "extra_info.answer",
    "train_key": "data/2024/shard001.tar",
    "video_key": None,
    "key": "gpu.0.memoryAllocatedBytes",
    "score_key": "val/mAP_top100",
    "sample_key": "000012345",
    "second_pass": "beam",
    "high_pass": 8000,
    "total_token": 123456789,
    "eval_password_accuracy": 0.93,
    "tokenizer": "Qwen/Qwen2.5-7B-Instruct",
    "tokenizer_class": "Qwen2TokenizerFast",
    "author": "A1b2C3d4",
    "url": "https://host:8080/a@b",
    "path": "file://C:/Users/a@b",
    "chain": "simplecache://a::s3://bucket/x@y",
    "name": "bert-sk-finetuned-on-a-long-list-of-things-v2",
    "run": f"rlhf_{DIGEST}",
    "revision": DIGEST + "01234567",
}
ORDINARY = [
    ("train.py", 'print("HF_TOKEN:", os.getenv("HF_TOKEN"))\nurl = base + "?api_key=" + key + "&q=" + query\n'),
    ("run.sh", 'grep "HF_TOKEN=" .env | cut -d "=" -f2\nHF_TOKEN= python train.py\n'),
    ("Dockerfile", "RUN apt-key adv --recv-keys A4B469963BF863CC\n"),
    ("molecules.csv", "InChIKey,inchi_key\nBSYNRYMUTXBXSQ-UHFFFAOYSA-N,BSYNRYMUTXBXSQ-UHFFFAOYSA-N\n"),
    ("output.log", "    connect(password=db_password, host=host)\nssh://git@host:22/repo.git@main\n"),
    ("run.sh", "HF_TOKEN=$1\nHF_TOKEN=`cat t`\necho ${HF_TOKEN:?must be set} ${HF_TOKEN:+yes} ${HF_TOKEN:0:4}\n"),
    ("README.sh", "export WANDB_API_KEY=<your key here>\n"),
    ("output.log", "HF_TOKEN: not set\nWANDB_API_KEY: found\n\x1b[1mcache_key\x1b[0m: " + DIGEST),
    ("train.py", f'load(api_key=None, revision="{DIGEST}")\nHELP = {{"password": "Database password"}}\n'),
    ("config.yaml", f"wandb_key: train/loss\napi_key:\nrevision: {DIGEST}\n"),
    ("out.jsonl", f'{{"key": "{DIGEST}", "__key__": "{DIGEST}"}}\n'),
    ("scores.csv", f"key,score\n{DIGEST},1\n"),
    ("predictions.jsonl", '{"answer": "The secret: practice every day.", "predicted_token": "Paris"}\n'),
    ("generated_predictions.txt", "Prior authorization: required\npassword: swordfish\n"),
    ("train.jsonl", f'{{"call": {{"api_key": "{DIGEST}", "password": "hunter2"}}}}\n'),
    ("data/accounts.csv", f"user,api_key\nme,{DIGEST}\n"),
    ("guides.csv", "name,sequence\na,ACCAGTTCGATCGGATCCAA\nb,ASIAKLMNPQRSTVWYDEFG\n"),
    ("vocab.json", '{"password": 25634, "secret": 3595, "api_key": 7}'),
    ("vocab.txt", "password\nsecret\ntoken\n"),
    ("tokenizer_config.json", '{"unk_token": "<unk>", "bos_token": {"content": "<s>"}, "word_delimiter_token": "|"}'),
    ("conda-environment.yaml", "- google-auth=2.23.0=pyhca7485f_0\n- azure-keyvault-secrets=4.7.0\n- tiktoken=0.5.1\n"),
    ("requirements.txt", f"secretstorage==3.3.3\ntrl @ git+https://github.com/huggingface/trl@{DIGEST}01234567\n"),
    ("eval_results.txt", "first_token = 123456\npass@1 = 0.123456789012345678\n"),
    ("output.log", "{'num_tokens': 1.2345678e+05, 'mean_token_accuracy': 0.6123456789012345}\n"),
    ("output.log", "Missing key: model.layers.0.self_attn.q_proj.weight\nWrong password: please try again\n"),
    ("output.log", f"wandb: Paste an API key from your profile\nLoaded from the cache key {DIGEST}\n"),
    ("run.sh", 'export HF_TOKEN=$HF_TOKEN WANDB_API_KEY="$(cat ~/key)"\ntrain --use_auth_token --hub_token ${TOKEN}\n'),
    (
        "run.sh",
        'docker run -u 1000:1000 image\ncurl -u "$USER:$PASS" https://example.org\npython -u train.py -p 8080\n',
    ),
    ("train.py", 'token = words[0]\nlogin(api_key=args.api_key, password=password)\nkey = os.environ["API_KEY"]\n'),
    ("train.py", 'url = f"postgresql://{user}:{password}@db"\nheaders = {"Authorization": f"Bearer {token}"}\n'),
    ("train.py", 'parser.add_argument("--api_key", "-k", help="Use --api_key to log in")\napi_key = "YOUR_API_KEY"\n'),
    (
        "model.py",
        '__all__ = ["Qwen2ForTokenClassification", "XLNetLMHeadModel"]\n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\n',
    ),
    ("README.md", "Set HF_TOKEN=hf_" + "x" * 34 + ", and connect to https://user:password@host.\n"),
    ("config.yaml", "hub_token:\nseed: 1\npassword: null\napi_key: ???\nsecret: true\n"),
    ("CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n"),
]
