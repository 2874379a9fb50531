"""Invented, model-labelled lines for `redaction_accuracy.py`. They were written before the rules that they measure.

Do not tune a rule to them: put such a line in the tests, and write a new one here.
"""

# {b62:24} is a secret of 24 random letters and digits. redaction_accuracy.py lists the alphabets.
SECRETS = r"""
Looking in indexes: https://dl.packages.example.com/{b62:16}/acme/ml/python/simple/
ERROR: HTTP error 403 while getting https://pypi.fury.example.io/{url:22}/acme/-/ver_1x/kiln-1.3.whl
Collecting https://repo.example.net/t/{uuid}/linux-64/kiln-1.3-0.conda
POST https://hooks.chat.example.com/hooks/{b36:26} 200
notify: https://hc-ping.example.com/{uuid}/fail
requests.exceptions.HTTPError: 429 for url: https://eth.node.example.io/v3/{hex:32}
GET https://maps.example.com/v1/tile?x=3&y=9&appid={hex:32}
GET /v2/forecast/{hex:32}/52.1,4.3 HTTP/1.1
trigger https://maker.example.com/trigger/done/with/key/{url:43}
wss://stream.example.com/ws/{b62:60}
https://acme.webhook.office.example.com/webhookb2/IncomingWebhook/{hex:32}/x
download from https://drive.example.com/file/d/{url:33}/view
redirect=https%3A%2F%2Fapi.example.com%2Fcb%3Faccess_token%3D{b62:24}%26state%3D1
next=%2Flogin%3Fpassword%3D{human}
OperationalError: could not connect to postgresql://etl:{human}@x#1@db.internal:5432/dw
mysql+pymysql://app:a/b#{human}@10.2.0.4/shop
Engine(mssql://sa:9#{human}?x@sql01/master)
amqps://svc:{b64:20}@mq.example.com/vhost
Your API key is {b62:32}
Your access token is: {hex:40}
The temporary password is {human}
Generated admin password {print:16}
New recovery code: {b32:20}
Use this one-time secret to enrol: {b32:32}
SESSION_ID={hex:32}
SESSION_ID={b36:14}
PHPSESSID={b36:26}; path=/
sid={url:32}
X-Amz-Security: {b64:120}
client {b62:20} authenticated with {b64:40}
Logged in with {hex:40}
wandb: Appending key for api.example.ai to your netrc file: {hex:40}
Incorrect credentials provided: {b62:48}. You can find yours in the console.
AuthenticationError('{url:51}')
ValueError: invalid literal for int() with base 10: '{b62:28}'
KeyError: '{b64:44}'
b'{b64:44}'
{b62:40}
{hex:64}
{hex:32}
{alpha:32}
{lower:24}
{uuid}
['{b62:20}', 3, None]
connecting with ('svc-train', '{print:20}')
config loaded: {{'endpoint': 'eu1', 'k': '{b62:22}'}}
Client(region='eu', ak='{upper:20}', sk='{b64:40}')
export TWILIO_SID=AC{hex:32}
export DD_CLIENT=pub{hex:32}
LICENSE={upper:5}-{upper:5}-{upper:5}-{upper:5}-{upper:5}
MAILGUN=key-{hex:32}
using lin_api_{b62:40}
using tvly-{b62:32}
using pcsk_{b62:6}_{b62:60}
using rpa_{upper:40}
using sntrys_{b64:80}
bot 7312459981:AA{url:33} started
dsn https://{hex:32}@o1.ingest.example.io/42
+ ./upload.sh prod {b62:18}
+ python sync.py -p {b62:12} -v
+ python sync.py -p {print:14}
+ python sync.py -k{b62:20}
+ tool login bob {url:16}
+ tool --pair alice {hex:24}
ssh-agent identity {b64:68}
rendezvous id {b62:10} joined
join with --cluster {lower:6}.{b36:16}
Jupyter is running at http://127.0.0.1:8888/lab?t={hex:48}
hmac mismatch, expected {hex:64}
Set X-Upload-Ticket to {url:27}
{{"refresh":"1//0{url:60}","expires":3600}}
<Credential value="{b62:30}"/>
user,role,code\nbob,admin,{b62:16}
pbkdf2_sha256$600000${b62:22}${b64:43}=
$2b$12${b62:53}
azure {b62:3}8Q~{url:34}
FERNET {url:43}=
seed phrase file holds {b58:44}
proxy rejected {b62:14}:{b62:14}
"""

# Random text in these is evidence, and each line must stay as it is.
EVIDENCE = r"""
Build ID: {hex:40}
/usr/lib/debug/.build-id/3f/{hex:38}.debug
#1 0x7f{hex:10} in free (/lib/libasan.so.8+0xb6a8f) (BuildId: {hex:40})
Module libz.so.1 with build-id {hex:40}
7f{hex:10}-7f{hex:10} r-xp 00028000 fd:01 1835 /usr/lib/libc.so.6
python[311]: segfault at 0 ip 00007f{hex:10} sp 00007ffd{hex:8} error 4
RAX: {hex:16} RBX: {hex:16}
numpy.libs/libscipy_openblas64_-{hex:8}.so
pillow.libs/libjpeg-{hex:8}.so.62.4.0
libgfortran-{hex:8}-{hex:8}.so.5.0.0
_ZN4core9panicking9panic_fmt17h{hex:16}E
std::rt::lang_start_internal::h{hex:16}
at /rustc/{hex:40}/library/std/src/panicking.rs:665:5
/opt/cargo/registry/src/index.example.io-{hex:16}/pyo3-0.22.2/src/gil.rs:88
_RNvCs{b62:11}_7mycrate4main
_ZN3c104impl28wrap_kernel_functor_unboxed_INS0_6detail24WrapFunctionIntoFunctor_INS_26CompileTimeFunctionPointerIFN2at6TensorERKS6_
__pyx_pw_6pandas_5_libs_9hashtable_14Int64HashTable_13get_item
sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1
ampere_fp16_s16816gemm_fp16_128x128_ldg8_f2f_stages_32x5_nn
cudnnConvolutionBwdFilterAlgoPerf_t cublasLtMatmulAlgoGetHeuristic ncclGroupEndInternal
mkl_blas_avx512_xdgemm_nocopy_nn_b0 dgemm_kernel_SKYLAKEX zgesvd_ LAPACKE_dsyevr_work
PyUnicode_AsUTF8AndSize H5Dread H5FD__sec2_read GEOSGeom_createLinearRing_r XGBoosterUpdateOneIter
__memmove_avx512_unaligned_erms __strlen_evex ossl_x509v3_cache_extensions
torch 2.6.0a0+git{hex:7} triton 3.1.0+{hex:10} scipy 1.15.0.dev0+g{hex:9}.d20260102
pytorch 2.5.1 py3.12_cuda12.4_cudnn9.1.0_0 libblas 3.9.0 25_linux64_openblas hdf5 nompi_h{hex:7}_105
kiln-1.3-cp312-cp312-manylinux_2_17_x86_64.manylinux2014_x86_64.whl
Linux 5.14.0-427.13.1.el9_4.x86_64 and 5.15.153.1-microsoft-standard-WSL2
Python 3.12.4 (tags/v3.12.4:{hex:7}, Jun  6 2026, 19:30:16) [GCC 13.2.0]
PyTorch built from commit {hex:40}
git+https://github.com/acme/kiln.git@{hex:40}
https://github.com/acme/kiln/blob/{hex:40}/src/fire.cc#L12
https://github.com/acme/kiln/issues/1234#issuecomment-2210456789
https://download.example.org/whl/cu124/torch-2.5.1%2Bcu124-cp312-cp312-linux_x86_64.whl
https://files.example.org/packages/3a/9c/{hex:60}/kiln-1.3.tar.gz
https://d{b36:13}.cloudfront.net/models/resnet50.onnx
image images.example.io/nvidia/pytorch@sha256:{hex:64}
/nix/store/{b32low:32}-glibc-2.39-52/lib/libc.so.6
/opt/spack/linux-rhel8-zen2/gcc-12.2.0/hdf5-1.14.3-{b32low:32}/lib/libhdf5.so.310
/cache/uv/archive-v0/{url:21}/lib/python3.12/site-packages/kiln/_core.abi3.so
/cache/pypoetry/virtualenvs/tides-{url:8}-py3.12/lib/python3.12/site-packages/x.py
/cache/bazel/_bazel_ci/{hex:32}/execroot/main/bazel-out/k8-opt/bin/x.so
/tmp/torchinductor_ci/q3/c{b32low:51}.py
/cache/huggingface/hub/models--Qwen--Qwen2.5-7B-Instruct/snapshots/{hex:40}/config.json
/tmp/tmp{b36:8}/model.bin /tmp/ipykernel_4121/3198542217.py
/tmp/ray/session_2026-03-02_08-14-51_207311_5120/logs/raylet.out
CUDA_VISIBLE_DEVICES=GPU-{uuid}
TinyLlama/TinyLlama-1.1B-Chat-v1.0 Mixtral-8x7B-Instruct-v0.1-GPTQ Llama-3.2-3B-Q4_K_M.gguf
MOD09GA.A2026061.h18v03.061.2026063031502.hdf S2B_MSIL2A_20260302T104619_N0511_R051_T31UFT.SAFE
2026-03-02T08:14:51.207311+00:00 E0302 08:14:51.207000 140213 api.py:833] failed (exitcode: -11)
tests/test_io.py::test_roundtrip[float32-C-True-blosc2lz4hc] PASSED
Intel(R) Xeon(R) Platinum 8480CL, NVIDIA H100-SXM5-80GB, avx512_vpopcntdq amx_bf16
Assertion `srcIndex < srcSelectDimSize' failed. CUBLAS_STATUS_NOT_INITIALIZED
array([0.12345678, 1.2345e-07, 9007199254740993]) dtype=[('x','<f8'),('id','<U12')]
b'\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\x00\x00\x02\x80'
re.compile('^[A-Za-z0-9_]+(?:\\.[a-z]{{2,4}})?$') %Y-%m-%dT%H:%M:%S.%fZ
mol = Chem.MolFromSmiles('CC(=O)Oc1ccccc1C(=O)O') seq ACGTTGCAAGCTTAGGCTAACGT
Binary Images: 0x104a3c000 - 0x104a3ffff python3.12 (*) <{uuid}> /opt/bin/python3.12
pod trainer-7d9f8b6c5d-x2k4q on ip-10-0-3-17.ec2.internal
NCCL INFO comm 0x55{hex:10} rank 0 nranks 8 busId 1b000 commId 0x{hex:16} - Init COMPLETE
-march=skylake-avx512 -D_GLIBCXX_USE_CXX11_ABI=1 -gencode=arch=compute_90a,code=sm_90a -Wl,-rpath,$ORIGIN
"""
