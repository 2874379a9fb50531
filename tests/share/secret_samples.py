"""Secrets as they turn up, with § for the secret, and text that only looks like one."""

PRINTED = r"""
SSHPASS=§ sshpass -e ssh box
+ export DBPASS=§
++ OPENAIKEY=§
MYSQLPWD=§
ROOTPW='§'
declare -x HFTOKEN="§"
PGPASSWORD=§ psql -h db
REDISCLI_AUTH=§
WIFI_PSK=§
SMTP_PASSCODE=§
export API_KEY=$'§'
ENV NPM_AUTH_TOKEN=§
DB_PASSWORD ?= §
dbpass: §
stripeKey: "§"
  client-secret: §
password = "§"  # toml
spring.datasource.password=§
mail.pass=§
//registry.example.org/:_authToken=§
db:⏎  password:⏎    §⏎  port: 5432
token: |⏎  §⏎next: 1
api_keys:⏎  - §
- name: DB_PASSWORD⏎  value: §
{"name": "API_TOKEN", "value": "§"}
<add key="ApiKey" value="§"/>
<property name="password" value="§"/>
{"auths": {"r.example.org": {"auth": "§"}}}
{"api_keys": ["§", "other-9X"]}
"{\"password\": \"§\"}"
'{\'password\': \'§\'}'
"\"{\\\"token\\\": \\\"§\\\"}\""
␛[2m10:15␛[0m [␛[32minfo␛[0m] login ␛[36mpassword␛[0m=␛[35m§␛[0m ␛[36mn␛[0m=␛[35m3␛[0m
␛[36mapi_key␛[0m=␛[35m'§'␛[0m
␛[1m{␛[0m␛[32m'token'␛[0m: ␛[32m'§'␛[0m␛[1m}␛[0m
␛[33msecret␛[0m=␛[32m'§'␛[0m,
␛[38;5;208m--api-key␛[39m ␛[1m§␛[m
␛[1mAuthorization␛(B␛[m: Bearer ␛[4m§␛[0m
␛[4;94mhttps://bob:␛[0m␛[4;94m§␛[0m␛[4;94m@example.org␛[0m
'\x1b[36mpassword\x1b[0m=\x1b[35m§\x1b[0m'
{"log": "\u001b[36mtoken\u001b[0m=\u001b[35m§\u001b[0m"}
│ api_key      │ §   │
│ │   password = '§'   │ │
│ ❱ 12 │   parser.add_argument("--token", default="§")   │
password -> §
Authorization: ApiKey §
authorization: SSWS §
Proxy-Authorization: NTLM §
> Authorization: Key §
Authorization: §
Authorization: Digest username="bob", nonce="1", response="§"
Authorization: AWS4-HMAC-SHA256 Credential=a/b, SignedHeaders=host, Signature=§
{'Authorization': 'Splunk §'}
PRIVATE-TOKEN: §
Ocp-Apim-Subscription-Key: §
Set-Cookie: sessionid=§; Path=/
send: b'GET / HTTP/1.1\r\nHost: a\r\nX-Api-Key: §\r\n\r\n'
[(b'host', b'a'), (b'x-api-key', b'§')]
DEBUG headers=[(b'authorization', b'Basic §')]
Headers([('x-auth-token', '§')])
[('api-key',⏎  '§')]
OrderedDict([('user', 'bob'), ('password', '§')])
{'password':⏎    '§'}
{b'secret': b'§'}
Settings(host='db', dbpass='§', port=5432)
Namespace(lr=0.1, openaikey='§')
INFO calling get(url, auth=('bob', '§'))
{'auth': ('bob', '§'), 'timeout': 3}
credentials=['bob', '§']
Config(token=SecretStr('§'))
BasicAuth(login='bob', password='§', encoding='latin1')
    session.auth = HTTPBasicAuth("bob", "§")
    key = os.getenv("API_KEY") or "§"; token: Optional[str] = "§"
    smtp.login("bob", "§")
bob:§@proxy:3128
https_proxy=bob:§@10.0.0.7:8080
ProxyError('cannot reach bob:§@proxy.example.org')
app:§@tcp(db:3306)/shop
sqlplus scott/§@db:1521/orcl
CORP\bob:§@gateway
mongodb+srv://bob:§@cluster.example.org/x
amqp://guest:§@mq//
jdbc:postgresql://db/x?user=bob&password=§
host=db user=bob password=§ sslmode=require
Server=db;Uid=bob;Pwd=§;
Driver={ODBC};UID=bob;PWD={§};
AccountName=a;AccountKey=§;EndpointSuffix=x
pip install --index-url https://__token__:§@pkgs.example.org/simple x
git clone https://oauth2:§@example.org/a.git
curl -x bob:§@proxy:80 example.org
curl --proxy-user bob:§ example.org
curl -ubob:§ example.org
curl -d 'grant_type=x&client_secret=§' example.org
curl -H "Authorization: Token §" example.org
wget --http-password=§ example.org
+ sshpass -p § scp a b:
+ docker login -u bob -p § example.org
+ echo § | docker login --password-stdin
mysql -h db -u root -p§ shop
redis-cli -h cache -a §
wandb login §
twine upload -u bob -p § dist/x.whl
aws configure set aws_secret_access_key §
smbclient -U bob%§ //files/x
openssl rsa -passin pass:§
machine example.org login bob password §
CREATE USER bob IDENTIFIED BY '§';
ALTER ROLE bob WITH PASSWORD '§';
wrong password '§' for bob
Command '['sshpass', '-p', '§', 'ssh']' returned 5
GITHUBPAT=§
SIGNING_SALT=§
setenv API_TOKEN §
Secret Access Key: §
login with user=bob pass=§
user:§@host
1234:§@proxy:3128
bob@example.org:§@proxy:21
:§@redis:6379
token=Token(value='§')
{'api_keys': ['other-9X',⏎              '§']}
│   'auth': (⏎│   │   'bob',⏎│   │   '§'⏎│   ),
api_keys:⏎  - other-9X⏎  - §
java -Ddb.password=§ -jar x.jar
Author: Bob <§@example.org>
mailto:§@mail.example.co.uk
postgresql://bob:a@b/§@db:5432/x
postgresql://bob:12/§#x@db/x
mysql://bob:#§?@/shop
https://bob:a/b@§@example.org/
Your API key is §
the new password is: §.
Your access token is '§'
SESSION_ID=§
Cookie set JSESSID=§
GET /go?to=%2Fin%3Ftoken%3D§%26a%3D1
to=%252Fin%253Fapi_key%253d§
dsn=redis%3A%2F%2Fbob%3A§%40cache
GET /x?email=§%40example.com
"""

ARGUMENTS = """
job.py --dbpass §
job.py --openaikey=§
job.py --proxy bob:§@proxy:3128
job.py +wandb.api_key=§
job.py --header Authorization:§
sshpass -p § ssh box
curl -u bob:§ example.org
mysql -uroot -p§
env SSHPASS=§ python
docker login -p §
"""

LOCALS = {
    "dbpass": "'§'",
    "auth": "('bob', '§')",
    "headers": "[(b'x-api-key', b'§')]",
    "options": "{'auth': ('bob', '§')}",
    "proxy": "'bob:§@proxy:3128'",
    "command": "['mysql', '-p§']",
}

SOURCE = r"""
parser.add_argument("--api-key", default="§")
parser.add_argument("-k", "--token", type=str, help="yours", default="§")
parser.add_argument(⏎    "--password",⏎    default="§",⏎)
parser.add_argument("-p", dest="password", default="§")
flags.DEFINE_string("api_key", "§", "yours")
@click.option("--secret", default="§")⏎def main(secret): pass
api_key: Optional[str] = "§"
key: Optional[str] = "§"
TOKENS = ["§"]
token = "%s" % "§"
wandb.login(key="§")
connect("db", "USER", "§")
token: str | None = "§"
API_KEY: Final = "§"
password: str = field(default="§")
api_key: str = Field("§", description="yours")
API_KEY = (⏎    "§"⏎)
API_KEY = \⏎    '§'
SECRET = ("first-9"⏎          '§')
API_KEYS = [⏎    "§",⏎    "other-9X",⏎]
API_KEYS = {"mine": "§"}
token = os.getenv("T") or "§"
x = os.getenv("DB_PASSWORD", "§")
token = os.environ.get("T", "§")
os.environ.setdefault("HF_TOKEN", "§")
os.environ.update(SSHPASS="§")
os.environ["OPENAIKEY"] = "§"
password = "§" if local else getpass()
requests.get(url, auth=("USER", "§"))
requests.get(url, auth=HTTPBasicAuth("USER", "§"))
user, password = "USER", "§"
password, user = "§", "USER"
(host, (user, pw)) = "db", ("USER", "§")
a = password = "§"
self.secret = b"§"
secret = "§".encode()
secret = base64.b64decode("§")
def connect(user="USER", password="§", *, port=1): pass
async def connect(*, token: str = "§", user="USER"): pass
def get_password():⏎    return "§"
if password == "§": pass
assert request.headers["X-Api-Key"] == "§"
if (token := "§"): pass
headers = {"Authorization": "Bearer " + "§"}
headers = {"Authorization": f"ApiKey §{suffix}"}
headers = {⏎    "x-api-key":⏎        "§",⏎}
request.add_header("X-Api-Key", "§")
ftp.login("USER", "§")
cipher = Fernet(b"§")
subprocess.run(["tool", "--token", "§"])
subprocess.run(["sshpass", "-p", "§", "ssh"])
os.system(f"curl -u bob:§ {url}")
url = f"postgres://{user}:§@{host}/x"
proxies = {"https": "bob:§@proxy:3128"}
value = "§"⏎connect(password=value)
é = "é"; password = "§"
CONFIG = '''⏎db:⏎  password: §⏎'''
settings = json.loads('{"auth": ["bob", "§"]}')
x = 1  # password: §
# client.login("bob", "§")
__author__ = "Bob <§@example.org>"
"""

LOOK_ALIKES = r"""
git@example.org:team/repo.git git@host:repo
malloc@plt memcpy@GLIBC_2.14 memcpy@@GLIBC_2.14 libc.so.6:memcpy@GLIBC_2.14 call:free@plt _Znwm@GLIBCXX_3.4
pkg@1.2 npm:left-pad@1.3.0 actions/checkout@v4 python@3.11 pkg@latest torch @ file:///tmp/torch.whl
python:3.11@sha256:9f86d081884c7d65 icon@2x.png user@1000.service
@torch.no_grad() @pytest.mark.skip a @ b x@w.T q@k.transpose(1,2) h@self.fc
file.py:12 token.py:16 auth.cc:40@main 10:15:02@node std::map@0x7f00
#3 0x00007f3a in f (this=this@entry=0x55, key=key@entry=0x0) at a.c:3
eos_token='</s>' token='[CLS]' token='<|endoftext|>' token='▁the' token='##ing' tokens=['the', 'cat']
{'input_ids': [101, 7592], 'token_type_ids': [0, 0], 'max_new_tokens': 20}
MONKEY=banana bypass=always hotkey=F5 compass: north SSH_ASKPASS=/bin/ask lowpass=300.5
missing_keys=['encoder.weight', 'bias'] state_keys = ['layer1.bias', 'step']
['user', 'password', 'email'] ('token', 'label')
␛[36mmax_tokens␛[0m=␛[35m512␛[0m ␛[36mkey␛[0m=␛[35mloss␛[0m
mkdir -p out; ssh -p 22 box; docker run -p 80:80 -u 1000:1000 x; mysql -p shop; python -u train.py:main
Password:⏎  File "job.py", line 3
Authorization failed for the request
API key is empty, api_key is wrong, the secret is not set, password is required, access token is too long
the password is incorrect; the password was changed; API key is missing, the token is else and the key is layer1.bias
https://example.org:8443/u/bob@2 postgres://db:5432/x?role=a@b http://[::1]:80/a@b XDG_SESSION_ID=4121
"""

PLAIN_SOURCE = r"""
token = os.environ["HF_TOKEN"]
token = os.getenv("HF_TOKEN", "")
password = input("Password: ")
api_key = open("key.txt").read()
api_key = config.get("service", "api_key")
api_key_env = "OPENAI_API_KEY"
parser.add_argument("--api-key", help="the key to use", default=None)
parser.add_argument("--token-file", default="token.txt")
headers = {"Authorization": f"Bearer {token}"}
url = f"postgres://{user}:{password}@{host}/x"
url = "password={password}".format(password=password)
if token == "else" or key in ("weight", "bias"): pass
for key in ["train", "test"]: pass
rows.sort(key=lambda row: row["name"])
model = Model("Meta-Llama-3-8B-Instruct", revision="9f86d081884c7d659a2feaa0c55ad015a3bf4f1b")
y = x@w.to + z[a:b@c]
key = "conv1_weight"; row = table(key="float32")
columns = ["user", "password", "email"]
"""


def lines(table):
    return [line.replace("⏎", "\n").replace("␛", "\x1b") for line in table.strip("\n").split("\n")]
